"""`python -m qdsl` is the `qdsl` command."""

from qdsl.cli import main

if __name__ == "__main__":
    main()
