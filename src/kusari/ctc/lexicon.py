"""The words that a decoder may write."""

from __future__ import annotations

from collections.abc import Iterable

from kusari.ctc.grams import as_texts


class Lexicon:
    """Allows the empty text, and `words` with one `separator` between each two.

    Make it once for a long list; `beam_search` also takes the plain list.

    >>> lexicon = Lexicon(["to", "too"])
    >>> lexicon.allows("too t", "o"), lexicon.allows("too t", " "), lexicon.allows("to", None)
    (True, False, True)
    """

    def __init__(self, words: Iterable[str], separator: str = " ") -> None:
        if len(separator) != 1:
            raise ValueError(f"The separator must be one character, but is {separator!r}.")
        self.words, self.separator = frozenset(as_texts("lexicon", words)), separator
        if not self.words:
            raise ValueError("The lexicon has no words. To allow any text, pass None.")
        for word in self.words:
            if not word or separator in word:
                raise ValueError(
                    f"The lexicon's word {word!r} is empty or holds the separator {separator!r}."
                )
        self._beginnings = {word[: n + 1] for word in self.words for n in range(len(word))}

    def allows(self, text: str, following: str | None) -> bool:
        """Tell whether an allowed `text` may go on with a character, or with None may end."""
        word = text[text.rfind(self.separator) + 1 :]
        if following is None:
            return not text or word in self.words
        if following == self.separator:
            return word in self.words
        return word + following in self._beginnings
