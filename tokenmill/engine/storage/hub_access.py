"""What the Hugging Face Hub's refusals mean, for data sets and tokenizers alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tokenmill.engine.core.errors import Blocked
from tokenmill.engine.core.retries import TRANSIENT_STATUSES, Interrupted, retry_after

LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


def fault_in(name: str, response: Any) -> Exception | None:
    """What to raise for an answer that tells of the Hub or the account, and not of the file that was asked for."""
    status = response.status_code
    if status == 402:
        return Blocked(
            f"{name}: the Hub's download allowance for this account is spent (402). Run the same command again when "
            f"it is renewed or raised. For another account's allowance, {LOG_IN}."
        )
    if status == 429:
        message = f"{name}: the Hub's rate limit is reached (429). An account has a higher one: {LOG_IN}."
        return Interrupted(message, retry_after(status, response.headers))
    if status in TRANSIENT_STATUSES:
        return Interrupted(f"{name}: the Hub answered {status}.", retry_after(status, response.headers))
    return None


@contextmanager
def raising_hidden_faults(name: str) -> Iterator[None]:
    """Fail if a request to the Hub failed, whatever the library that made it did next.

    `transformers` and `datasets` take a file that they could not fetch for one that does not exist, and go on.
    """
    from huggingface_hub import get_session

    last_answers: dict[tuple[str, str], Any] = {}

    def on_request(request: Any) -> None:
        last_answers[request.method, str(request.url)] = None

    def on_response(response: Any) -> None:
        last_answers[response.request.method, str(response.request.url)] = response

    def check() -> None:
        for response in last_answers.values():
            if response is None:
                raise Interrupted(f"{name}: the connection to the Hub broke.") from None
            if fault := fault_in(name, response):
                raise fault from None

    hooks = get_session().event_hooks
    hooks["request"].append(on_request)
    hooks["response"].append(on_response)
    try:
        yield
    except Exception:
        check()
        raise
    else:
        check()
    finally:
        hooks["request"].remove(on_request)
        hooks["response"].remove(on_response)
