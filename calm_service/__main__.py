"""`python -m calm_service` is the `calm` command."""

from calm_service.cli import main

if __name__ == "__main__":
    main()
