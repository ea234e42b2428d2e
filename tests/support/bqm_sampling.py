"""Sampling BQMs on a backend directly, without a model."""

from contextlib import closing

from qdsl.backends import make_backend
from qdsl.backends.hardware_settings import HARDWARE_SETTING_NAMES, HardwareSettings
from qdsl.search.settings import Settings


def sample_bqms(target, bqms, **keywords):
    """Return one round of reads and the closed backend. `keywords` are fields of either kind of settings."""
    common = {name: value for name, value in keywords.items() if name not in HARDWARE_SETTING_NAMES}
    with closing(make_backend(target, HardwareSettings.from_keywords(keywords))) as backend:
        return backend.sample_bqms(bqms, Settings(**common)), backend
