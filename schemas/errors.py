"""The error that commands print without a traceback."""


class UserError(Exception):
    """Something the user can mend. The message names the cause and the cure."""
