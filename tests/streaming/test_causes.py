"""Which line of a long error the job reports."""

import pytest

from freshrank.stores.spark import error_cause


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Query ended: no file\nLogical Plan:\n+- ~MapInArrow", "Query ended: no file"),
        ("Query ended\nKeyError: 1\n  at x\nOSError: full\n+- ~MapInArrow", "OSError: full"),
        ("", "RuntimeError"),
    ],
)
def test_the_cause_is_named_and_never_the_plan(text, cause):
    assert error_cause(RuntimeError(text)) == cause
