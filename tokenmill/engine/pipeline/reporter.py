"""What a run tells whoever started it."""

from tokenmill.engine.inspect.report.content import Report


class Reporter:
    """Says nothing, as suits a library call."""

    run_id: str | None = None

    def begin(self, activity: str, total: int | None = None) -> None:
        """Start on something that will take `total` bytes."""

    def advance(self, size: int) -> None:
        pass

    def warn(self, message: str) -> None:
        pass

    def publish(self, report: Report) -> None:
        """Show the report of a committed build."""

    def finish(self, summary: list[str]) -> None:
        pass

    def close(self) -> None:
        pass
