"""Passing a named tuple by reference between compiled functions.

Numba passes a tuple as one argument for each word of each member. With dozens of arrays, that makes calls slow, and
compilation slower still.
"""

from typing import Any

from numba.core import cgutils, imputils, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model


class _ReferenceType(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")


@register_model(_ReferenceType)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _ReferenceType) -> None:
        super().__init__(manager, numba_type, manager.lookup(numba_type.target).get_value_type().as_pointer())


@infer_getattr
class _ReferenceAttributes(AttributeTemplate):
    key = _ReferenceType

    def generic_resolve(self, reference: _ReferenceType, name: str) -> Any:  # type: ignore[override]
        return dict(zip(reference.target.fields, reference.target.types, strict=True)).get(name)


@lower_getattr_generic(_ReferenceType)
def _load_member(context: Any, builder: Any, reference: _ReferenceType, pointer: Any, name: str) -> Any:
    index = reference.target.fields.index(name)
    member = builder.load(cgutils.gep_inbounds(builder, pointer, 0, index))
    return imputils.impl_ret_borrowed(context, builder, reference.target.types[index], member)


def _make_reference(typing_context: Any, target: Any) -> Any:
    """Return a read-only reference to the named tuple `target`, valid until the calling kernel returns."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _ReferenceType(target)(target), generate_code


make_reference: Any = intrinsic(_make_reference)
