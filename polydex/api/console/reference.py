"""`/docs`: Swagger UI, whose scripts come from the internet and so must not share the console's origin."""

from fastapi.openapi.docs import get_swagger_ui_html
from starlette.requests import Request
from starlette.responses import Response

# Without `allow-same-origin` the page has an origin of its own: it can read no stored key, and call no route.
_POLICY = "sandbox allow-scripts; connect-src 'none'; form-action 'none'; frame-ancestors 'none'"


def reference_page(request: Request) -> Response:
    document = request.app.openapi()
    # With no security scheme there is no box to type the secret into.
    components = {kind: parts for kind, parts in document["components"].items() if kind != "securitySchemes"}
    spec = document | {"components": components, "security": []}
    page = get_swagger_ui_html(
        openapi_url="/openapi.json",
        title="Polydex API",
        swagger_favicon_url="data:,",
        # The page cannot fetch the document or try a request, so it carries the one and does not offer the other.
        swagger_ui_parameters={"spec": spec, "supportedSubmitMethods": [], "validatorUrl": None},
    )
    page.headers["Content-Security-Policy"] = _POLICY
    return page
