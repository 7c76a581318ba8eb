"""botocore's errors as the engine knows them, each with what to do about it."""

import re
from typing import Any

from botocore import exceptions as boto  # type: ignore[import-untyped]

from fleetform.engine.calls import CloudError, Failure, failure_of, seconds_in

THROTTLED = {
    "RequestLimitExceeded",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
}
DENIED = {"UnauthorizedOperation", "AccessDenied", "AccessDeniedException"}
REJECTED = {
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}
SIGN_IN = (
    "Run `aws configure` or `aws sso login`, name a `profile` in the file, or set "
    "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. To try without an account, add --sandbox."
)


def translated(error: Exception, action: str) -> CloudError:
    if isinstance(error, boto.ClientError):
        return _refusal(error.response, action)
    text = str(error).rstrip(".")
    # botocore prompts for the code, once, and meets the end of the input if there is no terminal.
    if isinstance(error, EOFError | boto.RefreshWithMFAUnsupportedError):
        fix = (
            'Run `eval "$(aws configure export-credentials --profile NAME --format env)"` in a '
            "terminal, and then fleetform with no profile."
        )
        return CloudError("the profile's role needs an MFA code, and none was given", fix=fix)
    if isinstance(error, boto.NoRegionError):
        return CloudError(
            "no AWS region is set", fix="Add `region` to the file, or set AWS_REGION."
        )
    if isinstance(error, boto.ProfileNotFound):
        return CloudError(text, fix="`aws configure list-profiles` shows the profiles there are.")
    if isinstance(error, boto.SSLError) and "CERTIFICATE_VERIFY_FAILED" in text:
        fix = "If a private CA signed it, set AWS_CA_BUNDLE to that CA's certificate file."
        url = error.kwargs.get("endpoint_url")
        return CloudError(f"the certificate of {url} is not trusted: {_last(text)}", fix=fix)
    if isinstance(error, boto.ProxyConnectionError):
        fix = "Check HTTPS_PROXY and NO_PROXY."
        return CloudError("the proxy cannot be reached", Failure.REFUSED, fix=fix)
    if isinstance(error, boto.EndpointConnectionError | boto.ConnectTimeoutError):
        fix = "Check the network, the region's spelling and AWS_ENDPOINT_URL."
        url = error.kwargs.get("endpoint_url")
        return CloudError(f"{url} cannot be reached", Failure.REFUSED, fix=fix)
    if isinstance(error, boto.HTTPClientError | boto.ConnectionError | boto.IncompleteReadError):
        return CloudError(f"{action} got no answer: {text}", Failure.UNSURE)
    if re.search("Credential|Token|SSO|Login", type(error).__name__):
        return CloudError(f"there are no usable AWS credentials: {text}", fix=SIGN_IN)
    if isinstance(error, boto.BotoCoreError | ValueError):
        return CloudError(f"{action} could not be sent: {text}", fix="Check the AWS settings.")
    # What botocore cannot parse is mostly a web server's own error page.
    code = "500" if "500 Internal Server Error" in text else ""
    return CloudError(f"the answer to {action} cannot be read", Failure.UNSURE, code=code)


def _last(text: str) -> str:
    return text.rpartition("] ")[2].partition(" (_ssl")[0]


def _refusal(response: Any, action: str) -> CloudError:
    code = str(response.get("Error", {}).get("Code") or "")
    text = str(response.get("Error", {}).get("Message") or "").partition(" Encoded auth")[0]
    metadata = response.get("ResponseMetadata", {})
    status, fix = metadata.get("HTTPStatusCode", 400), ""
    # A bare 404 comes from something that is not AWS, and says nothing of our resource.
    failure = Failure.FINAL if status == 404 else failure_of(status)
    if code in THROTTLED:
        failure = Failure.THROTTLED
    elif code.endswith(("NotFound", "PlacementGroup.Unknown", "NoSuchEntity")):
        failure = Failure.MISSING
    elif code.startswith("Insufficient"):
        failure = Failure.FINAL
    elif code in DENIED:
        fix = "docs/aws.md lists the permissions that fleetform needs."
    elif code in REJECTED:
        fix = f"Check this machine's clock, and renew the credentials. {SIGN_IN}"
    return CloudError(
        f"{action}: {code}: {text[:500]}".rstrip(". :"),
        failure,
        code=code,
        retry_after=seconds_in(metadata.get("HTTPHeaders", {}).get("retry-after")),
        fix=fix,
    )
