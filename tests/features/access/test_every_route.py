import httpx2

from tests.support.routes import operations, request_for

# Whatever is not listed takes an admin, so a new route can't be open by oversight.
OPEN = {"GET /healthz", "GET /readyz"}
FOR_APPS = OPEN | {
    *(
        f"POST /{name}"
        for name in (
            "retrieve",
            "reflect",
            "feedback",
            "refine",
            "evaluate",
            "experiences",
            "dify/retrieval",
            "v1/traces",
        )
    ),
    *(f"GET /experiences{rest}" for rest in ("", "/{id}", "/{id}/history", "/{id}/effect")),
    *(
        f"GET /{name}"
        for name in (
            "reflections",
            "reflections/{id}",
            "corrections",
            "corrections/export",
            "settings",
            "scenes",
        )
    ),
    *("GET /dify/apps/{name}.yml", "GET /dify/openapi.json", "GET /v1/projects"),
}
FOR_REVIEWERS = FOR_APPS | {
    *(f"POST /experiences/{{id}}/{name}" for name in ("restore", "triggers", "links", "supersede")),
    *(
        "GET /experiences/{id}/related",
        "PATCH /experiences/{id}",
        "DELETE /experiences/{id}",
        "DELETE /experiences/{id}/triggers/{trigger_id}",
    ),
    *(
        f"POST /{name}"
        for name in (
            "review/{id}",
            "runs/{run_id}/teach",
            "reflections/{id}/retry",
            "decay",
            "hygiene",
            "scenes",
            "import",
            "suggestions",
        )
    ),
    "POST /changes/{id}/undo",
    *(
        f"GET /{name}"
        for name in ("review", "changes", "conflicts", "export", "insights", "suggestions")
    ),
    "PATCH /suggestions/{id}",
    *(f"{method} /{name}" for name in ("cases", "replays") for method in ("GET", "POST")),
    *("PATCH /cases/{id}", "DELETE /cases/{id}", "GET /replays/{id}", "POST /replays/{id}/cancel"),
    "POST /experiences/{id}/trials/{trial_id}/cancel",
    "POST /conversations/import",
    *("GET /conversations/imports", "DELETE /conversations/imports/{id}"),
    *(f"{method} /conversations/import/learning" for method in ("GET", "POST", "DELETE")),
    *("GET /conversations", "GET /conversations/{conversation_id}", "GET /runs/{run_id}"),
    *("GET /experiences/{id}/runs", "GET /experiences/{id}/adherence", "POST /checks/preview"),
    *(f"{method} /experiences/{{id}}/trials" for method in ("GET", "POST")),
    "GET /look-alikes",
    "POST /look-alikes/{id}",
}


def test_no_key_acts_above_its_role(service, llm):
    llm.script({"experiences": [], "passed": True, "score": 90})
    for operation in operations(service):
        admin, name = service.new_workspace(), f"{operation.method} {operation.path}"
        request = request_for(service, admin, operation)
        with httpx2.Client(base_url=service.url, verify=False) as nobody:
            callers = [
                (nobody, OPEN),
                (admin.colleague("app"), FOR_APPS),
                (admin.colleague("reviewer"), FOR_REVIEWERS),
            ]
            for client, allowed in callers:
                assert (client.request(**request).status_code not in (401, 403)) == (
                    name in allowed
                ), name


def test_no_key_reads_or_changes_another_workspace(service, llm):
    llm.script({"experiences": [], "passed": True, "score": 90})
    owner = service.new_workspace()
    owner.write(problem="A walrus asks when its refund will arrive", confidence=0.7)
    owner.colleague("app", "walrus").write(problem="A walrus waits for review", confidence=0.9)
    owner.retrieve("walrus refund", run_id="run-1")
    owner.reflect(input="walrus", run_id="run-1")
    requests = [request_for(service, owner, operation) for operation in operations(service)]
    views = ("/export", "/reflections", "/apps", "/settings", "/suggestions", "/dify/connections")
    before = [owner.get(view).text for view in views]

    intruder = service.new_workspace()
    for request, operation in zip(requests, operations(service), strict=True):
        reply = intruder.request(**request)
        assert "walrus" not in reply.text, operation
        refusal = 403 if operation.path.startswith("/providers") else 404
        assert "{id}" not in operation.path or reply.status_code == refusal, operation
        headers = request.pop("headers", {}) | {"X-Workspace": owner.workspace}
        assert (
            operation.path in ("/healthz", "/readyz")
            or intruder.request(**request, headers=headers).status_code == 403
        )
    assert [owner.get(view).text for view in views] == before
