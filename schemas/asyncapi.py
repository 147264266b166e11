"""The topics that applications use, as an AsyncAPI document."""

from typing import Any

import msgspec

from freshrank.schemas.registry import MESSAGES

# By topic: its message, and what freshrank does with it.
_TOPICS = {
    "events": ("event", "receive"),
    "feedback": ("feedback", "receive"),
    "requests": ("request", "receive"),
    "responses": ("response", "send"),
    "catalog": ("ad-change", "receive"),
    "profiles": ("profile-change", "receive"),
    "dead-letters": ("dead-letter", "send"),
}


def asyncapi(topic_prefix: str) -> dict[str, Any]:
    names = [message for message, _ in _TOPICS.values()]
    payloads, schemas = msgspec.json.schema_components(
        [MESSAGES[name] for name in names], ref_template="#/components/schemas/{name}"
    )
    messages: dict[str, dict[str, Any]] = {
        name: {"name": name, "summary": MESSAGES[name].__doc__, "payload": payload}
        for name, payload in zip(names, payloads, strict=True)
    }
    for name in ("request", "response"):
        messages[name]["correlationId"] = {"location": "$message.payload#/id"}
    operations: dict[str, dict[str, Any]] = {
        topic: {"action": action, "channel": {"$ref": f"#/channels/{topic}"}}
        for topic, (_, action) in _TOPICS.items()
    }
    operations["requests"]["reply"] = {"channel": operations.pop("responses")["channel"]}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "freshrank", "version": "1"},
        "defaultContentType": "application/json",
        "channels": {
            topic: {
                "address": f"{topic_prefix}.{topic}",
                "messages": {message: {"$ref": f"#/components/messages/{message}"}},
            }
            for topic, (message, _) in _TOPICS.items()
        },
        "operations": operations,
        "components": {"messages": messages, "schemas": schemas},
    }
