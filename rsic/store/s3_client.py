"""The clients of an S3 server: how they sign, who pays, and how long they wait."""

import time
from functools import cache
from typing import TYPE_CHECKING, Any

from rsic.errors import InputError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

RETRY_SECONDS = 120

_PAUSE_SECONDS = 2
# R2 answers a second write to one key within a second with 429, which boto3 does not retry by its status.
_TRANSIENT_STATUSES = (429, 500, 502, 503, 504)


@cache
def client(endpoint: str | None, is_signed: bool, pays: bool) -> "S3Client":
    made = _plain_client(endpoint, is_signed)
    made.meta.events.register("needs-retry.s3", _OutageRetries())
    if pays:
        made.meta.events.register("before-call.s3", _agree_to_pay)
    return made


@cache
def check_reachable(endpoint: str | None, bucket: str, is_signed: bool) -> None:
    """Fail at once if the first request gets no answer: a mistyped address is likelier than an outage."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        _plain_client(endpoint, is_signed).head_bucket(Bucket=bucket)
    except (BotoCoreError, ClientError, ValueError) as error:
        if is_connection_error(error):
            raise InputError(
                f"the S3 server of s3://{bucket} does not answer ({type(error).__name__}). "
                "Check the network and AWS_ENDPOINT_URL."
            ) from error


def is_connection_error(error: BaseException | None) -> bool:
    from botocore import exceptions

    return isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)


def _plain_client(endpoint: str | None, is_signed: bool) -> "S3Client":
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    config = Config(connect_timeout=5, max_pool_connections=64, retries={"mode": "standard"})
    if not is_signed:
        config = config.merge(Config(signature_version=UNSIGNED))
    return boto3.Session().client("s3", endpoint_url=endpoint, config=config)


def _agree_to_pay(params: dict[str, Any], **_: object) -> None:
    """As a header, it also reaches the requests that paginators and transfers make."""
    params["headers"]["x-amz-request-payer"] = "requester"


class _OutageRetries:
    """Retries requests during an outage. boto3's own retries end within seconds, and have no time-based setting.

    A process's requests share the time limit, so a run that gives up does not wait again for each of its last writes.
    """

    def __init__(self) -> None:
        self._failing_since: float | None = None

    def __call__(self, attempts: int, response: Any, caught_exception: Exception | None, **_: object) -> Any:
        if not (is_connection_error(caught_exception) or (response and response[0].status_code in _TRANSIENT_STATUSES)):
            self._failing_since = None
            return None
        since = self._failing_since = self._failing_since or time.monotonic()
        waited = max(time.monotonic() - since, attempts * _PAUSE_SECONDS)
        return _PAUSE_SECONDS if waited <= RETRY_SECONDS else None
