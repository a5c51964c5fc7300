import sys


def main() -> None:
    try:
        from ako.cli import main as cli

        cli.main()
    except KeyboardInterrupt:  # before the command has begun, or after it has ended
        sys.exit(130)


if __name__ == "__main__":
    main()
