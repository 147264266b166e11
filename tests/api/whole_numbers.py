"""A hook for schemathesis. To JSON Schema 5.0 is an integer, but freshrank's have no fraction."""

import schemathesis


@schemathesis.hook
def map_body(context, body):
    return _whole(body)


def _whole(value):
    if isinstance(value, dict):
        return {name: _whole(it) for name, it in value.items()}
    if isinstance(value, list):
        return list(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
