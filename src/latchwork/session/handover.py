"""Follow a run's attempts from one session to the next."""

from latchwork.session.journal import FILE_NAME
from latchwork.session.session import Session
from latchwork.session.store import Store, is_valid_id


def open_attempt(session_id: str | None, store: Store) -> Session | None:
    """Open another attempt of the run, or return None if it is not stored here or never got its task."""
    if not session_id or not is_valid_id(session_id):
        return None
    journal = store.sessions / session_id / FILE_NAME
    if not journal.is_file() or not journal.stat().st_size:
        return None
    session = Session(journal.parent)
    try:
        session.replay()
    except BaseException:
        session.close()
        raise
    if session.conversation.messages:
        return session
    session.close()
    return None


def current_attempt(session: Session, store: Store) -> Session:
    """Return the attempt of this session's run that has the workspace, and close those on the way to it."""
    try:
        while other := _next_on_the_way(session, store):
            session.close()
            session = other
    except BaseException:
        session.close()
        raise
    return session


def _next_on_the_way(session: Session, store: Store) -> Session | None:
    state = session.attempts
    if state.predecessors and not session.conversation.messages:
        # The run was stopped before this attempt began, so it goes on from the one before.
        return open_attempt(state.predecessors[0], store)
    if state.set_aside is None or state.is_coming_back:
        return None
    successor = open_attempt(state.set_aside.successor, store)
    if successor and session.id not in successor.attempts.predecessors:
        successor.close()
        return None
    return successor
