"""Ending the traceback of a user's mistake in the user's own line."""

import os

from lamina.base.user_code import LAMINA, package_of


def hide_own_frames(error: BaseException) -> bool:
    """Drop Lamina's frames from the end of an error's traceback, and give whether that was all of them.

    Call it in an `except` that ends with a bare `raise`, which does not add the handler's frame again.
    """
    if os.environ.get("LAMINA_FULL_TRACEBACKS", "0") not in ("", "0"):
        return False
    entry, last_of_users = error.__traceback__, None
    while entry is not None:
        if package_of(entry.tb_frame) != LAMINA:
            last_of_users = entry
        entry = entry.tb_next
    if last_of_users is None:
        error.__traceback__ = None
    else:
        last_of_users.tb_next = None
    return last_of_users is None
