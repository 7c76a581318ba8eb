"""A Compute Engine emulator, with the token endpoint that Google's clients sign in at."""

import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fleetform.sandbox import HttpError, Request, Response, Settings, Store
from fleetform.sandbox.gcp import api, permissions, stock
from fleetform.sandbox.gcp.state import Compute
from fleetform.sandbox.gcp.variants import VARIANTS, conditions_of

__all__ = ["VARIANTS", "App"]

ROOT = "/compute/v1/"
# Always accepted, for clients that take a ready-made token. It is never throttled or denied.
FIXED_TOKEN = "sandbox"
REASONS = {401: "authError", 429: "rateLimitExceeded", 500: "backendError", 503: "backendError"}


class App:
    def __init__(self, store: Store, settings: Settings, url: str) -> None:
        self.cloud = Compute(store, settings, api.KINDS)
        self.cloud.conditions = conditions_of(settings.variant)
        self._url = url
        self._throttled_since = 0.0
        self._folder: Path | None = None
        stock.basics(self.cloud, stock.PROJECT)

    def handle(self, request: Request) -> Response:
        if (request.method, request.path) == ("POST", "/token"):
            return self._issue_token()
        if not request.path.startswith(ROOT):
            raise HttpError(404, f"The sandbox does not offer {request.path}.", "notFound")
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        self._check_token(token)
        path = unquote(request.path.removeprefix(ROOT))
        if token != FIXED_TOKEN:
            self._check_rate(request)
            permissions.check(self.cloud, request, path)
        return Response(200, api.answer(self.cloud, request, path))

    def _check_rate(self, request: Request) -> None:
        seconds = self.cloud.conditions.throttle_time
        inserts = request.method == "POST" and request.path.endswith("/instances")
        if seconds and inserts and not self._throttled_since:
            self._throttled_since = time.time()
        if time.time() < self._throttled_since + seconds:
            raise HttpError(403, "Rate Limit Exceeded", "rateLimitExceeded")

    def _issue_token(self) -> Response:
        # The client is promised an hour, so that a short lifetime ends in a 401, as revoking does.
        token = f"sandbox-until-{time.time() + self.cloud.settings.token_lifetime:.3f}"
        return Response(200, {"access_token": token, "token_type": "Bearer", "expires_in": 3600})

    def _check_token(self, token: str) -> None:
        until = token.removeprefix("sandbox-until-")
        fresh = until.replace(".", "", 1).isdecimal() and float(until) > time.time()
        if token != FIXED_TOKEN and not fresh:
            raise HttpError(401, "Request had invalid authentication credentials.")

    def render_error(self, request: Request, error: HttpError) -> Response:
        if request.path == "/token" and error.status < 500:  # OAuth has a format of its own.
            body = {"error": "invalid_grant", "error_description": error.message}
            return Response(error.status, body)
        reason = error.kind or REASONS.get(error.status, "badRequest")
        detail = {"message": error.message, "domain": "global", "reason": reason}
        whole = {"code": error.status, "message": error.message, "errors": [detail]}
        return Response(error.status, {"error": whole})

    def stock(self, fleet: Any) -> None:
        stock.for_fleet(self.cloud, fleet)

    def set_unreachable(self, scope: str, unreachable: bool = True) -> None:
        """Makes aggregated lists leave out a scope, such as `zones/us-east1-b`, and say so."""
        with self.cloud.store.transaction():
            self.cloud.store.delete("outages", scope)
            if unreachable:
                self.cloud.store.put("outages", scope, {"scope": scope})

    def environment(self) -> dict[str, str]:
        return {
            "GOOGLE_APPLICATION_CREDENTIALS": str(self._credentials()),
            "GOOGLE_CLOUD_PROJECT": stock.PROJECT,
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": self._url + ROOT,
            # Terraform's provider has names of its own for these.
            "GOOGLE_COMPUTE_CUSTOM_ENDPOINT": self._url + ROOT,
            "GOOGLE_OAUTH_ACCESS_TOKEN": FIXED_TOKEN,
            # No client may look for a real metadata server.
            "NO_GCE_CHECK": "true",
            "GCE_METADATA_HOST": self._url.removeprefix("http://"),
            "GCE_METADATA_IP": self._url.removeprefix("http://"),
        }

    def _credentials(self) -> Path:
        """Of Google's credential files, only this type names its token endpoint and has no key."""
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="fleetform-sandbox-"))
            info = {
                "type": "external_account_authorized_user",
                "token_url": f"{self._url}/token",
                **dict.fromkeys(("client_id", "client_secret", "refresh_token"), "sandbox"),
                "audience": "sandbox",
            }
            (self._folder / "credentials.json").write_text(json.dumps(info))
        return self._folder / "credentials.json"

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
