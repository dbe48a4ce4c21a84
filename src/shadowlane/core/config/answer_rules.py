"""The part of a profile that says how to read an answer. Its paths apply to a whole body or to each event."""

from functools import cached_property

from shadowlane.core.automata import Words
from shadowlane.core.config.base import HotModel
from shadowlane.core.config.conditions import Condition, Conditions, Paths, path_words


class Usage(HotModel):
    """Token counts. The first path that finds any is used, and all that it finds is added up.

    A later count for the same message replaces an earlier one.
    """

    input: Paths = ()
    output: Paths = ()
    more_input: Paths = ()
    """Counts that `input` leaves out, such as cached tokens. Each is added."""
    more_output: Paths = ()

    @cached_property
    def parts(self) -> tuple[tuple[int, str], ...]:
        """Each path, after the number of its count: 0 is input, 1 is output, and each of the others has its own."""
        more = enumerate((*self.more_input, *self.more_output), start=2)
        return (*((0, path) for path in self.input), *((1, path) for path in self.output), *more)

    @cached_property
    def sides(self) -> tuple[int, ...]:
        """By the number of a count, 0 if it is input and 1 if output."""
        return (0, 1, *[0] * len(self.more_input), *[1] * len(self.more_output))


class Earlier(HotModel):
    """How to leave out the messages of earlier turns, where an answer repeats the whole thread."""

    until: Condition
    """The user's message. In the first event that has any, this turn begins after the last."""
    sent: Condition
    """The request brings such a message. If not, all in that event is earlier."""


class Messages(HotModel):
    """For an answer that holds several model calls. `usage` and `text` are then read from each."""

    at: Paths
    key: Paths = ()
    """Tells a message that is repeated from a new one."""
    adds: Condition | None = None
    """A piece whose text and counts add to its message's, instead of replacing them."""
    earlier: Earlier | None = None


class ClientToolCalls(HotModel):
    """Tool calls that the answer asks the client to run."""

    at: Paths
    """Calls, or pieces of them. The next four keys are read from each."""
    key: Paths = ()
    """Pieces with the same key are joined. One with neither key nor name goes on with the call before it."""
    id: Paths = ()
    """What the client calls it when it sends the result."""
    name: Paths
    arguments: Paths
    answered: Paths = ()
    """The ids of calls that the agent has run itself."""


class AnswerRules(HotModel):
    ends: Conditions = ()
    """A stream that closes without one of these events has failed. With none, a clean close is enough."""
    reopens: Conditions = ()
    """An event that takes back an earlier end."""
    errors: Conditions = ()
    """A body or event that means failure in spite of a 2xx status."""
    messages: Messages | None = None
    usage: Usage = Usage()
    minted: Paths = ()
    """Ids that the server makes, and by which a later request may find its thread."""
    local_ids: Paths = ()
    """Ids that the server makes and that mean something only inside their thread. Shadows get their own."""
    text: Paths = ()
    """What the agent says, kept for shadow comparisons."""
    tool_calls: ClientToolCalls | None = None

    @cached_property
    def telltale(self) -> Words | None:
        """Found in every stream event that could end, fail, count or mint; most events hold only text."""
        conditions = [*self.ends, *self.reopens, *self.errors]
        if self.messages and self.messages.earlier:
            conditions.append(self.messages.earlier.until)
        paths = [*self.minted, *(path for _, path in self.usage.parts)]
        words = {word for path in paths for word in path_words(path)}
        words |= {word for condition in conditions for word in condition.telltale_words()}
        return None if "" in words else Words(words)

    @cached_property
    def content_telltale(self) -> Words:
        """Found in every stream event that could hold a tool call or a local id."""
        calls = (*self.tool_calls.at, *self.tool_calls.answered) if self.tool_calls else ()
        return Words(word for path in (*self.local_ids, *calls) for word in path_words(path))
