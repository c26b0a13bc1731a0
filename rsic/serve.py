"""A saved model as a Ray Serve deployment: `serve run rsic.serve:app model=FOLDER`. See docs/serving.md."""

import asyncio
from contextlib import ExitStack
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import rsic
from rsic.inference.saved_model import SavedModel
from rsic.pipeline.patches import replica_on_its_nodes_address

_NO_IMAGE = "Send the bytes of one image with POST, as in curl --data-binary @image.tif."


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str
    max_upload_mb: float = Field(20, gt=0, le=512)
    batch_size: int = Field(16, ge=1, le=256)
    replicas: int = Field(1, ge=1)
    cpus: float = Field(1, ge=0)
    gpus: float = Field(0, ge=0, le=1)
    trust_code: bool = False


class Captioning:
    def __init__(self, arguments: Arguments) -> None:
        self._guards = ExitStack()  # Serve opens the port after this method, so the guard stays in place
        self._guards.enter_context(replica_on_its_nodes_address())
        device = "cuda" if arguments.gpus else "cpu"
        self._captioner = rsic.load(arguments.model, arguments.trust_code, device=device)
        self._captioner.warm_up()
        self._most_mb = arguments.max_upload_mb
        self._described.set_max_batch_size(arguments.batch_size)  # type: ignore[attr-defined]

    async def __call__(self, request: Request) -> JSONResponse:
        if request.method != "POST":
            return JSONResponse({"error": _NO_IMAGE}, 405, {"Allow": "POST"})
        body = bytearray()
        async for piece in request.stream():  # a chunked upload states no length
            body += piece
            if max(len(body), int(request.headers.get("content-length", 0))) > self._most_mb * 1e6:
                return JSONResponse({"error": f"The upload is larger than {self._most_mb:g} MB."}, 413)
        if not body or request.headers.get("content-type", "").startswith("multipart/"):
            return JSONResponse({"error": _NO_IMAGE}, 400)
        record = await self._described(bytes(body))
        if "caption" not in record:
            problem = record.get("error", "is a scene; send one tile of it, or use rsic caption")
            return JSONResponse({"error": f"The image {problem}."}, 422)
        return JSONResponse({key: value for key, value in record.items() if key != "image"})

    @serve.batch(batch_wait_timeout_s=0.02)
    async def _described(self, images: list[bytes]) -> list[dict[str, Any]]:
        """In a thread, so that the next batch arrives meanwhile."""
        return await asyncio.to_thread(self._captioner.describe_whole, images)


def app(arguments: Arguments) -> Any:
    """A model that cannot be opened is refused here, before any replica starts."""
    address = SavedModel.open(arguments.model, arguments.trust_code).store.address()
    deployment: Any = serve.deployment(
        num_replicas=arguments.replicas,
        max_ongoing_requests=2 * arguments.batch_size,
        max_queued_requests=16 * arguments.batch_size * arguments.replicas,
        ray_actor_options={"num_cpus": arguments.cpus, "num_gpus": arguments.gpus},
    )
    return deployment(Captioning).bind(arguments.model_copy(update={"model": address}))
