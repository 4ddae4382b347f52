"""The words that a decoder may write."""

from __future__ import annotations

from collections.abc import Iterable

from kusari.ctc.grams import GramSet, as_texts
from kusari.utils.notices import warn


def _is_spelled(word: str, pieces: set[str]) -> bool:
    if pieces.issuperset(word):
        return True
    reached = [0]
    for end in range(1, len(word) + 1):
        if any(word[start:end] in pieces for start in reached):
            reached.append(end)
    return reached[-1] == len(word)


class Lexicon:
    """Allows the empty text, and `words` with one `separator` between each two.

    Make it once for a long list; `beam_search` also takes the plain list.

    Args:
        words: The allowed words.
        separator: The character between two words.

    >>> lexicon = Lexicon(["to", "too"])
    >>> lexicon.allows("too t", "o"), lexicon.allows("too t", " "), lexicon.allows("to", None)
    (True, False, True)
    """

    _checked_with: GramSet | None = None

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

    def warn_if_unspelled(self, grams: GramSet) -> None:
        """Warn, once, if the grams miss most words, or any just for its case or its line end.

        A few words with foreign letters are usual in a long list, and do no harm.
        """
        if grams == self._checked_with:
            return
        self._checked_with = grams
        pieces = {piece for gram in grams for piece in gram.split(self.separator)}
        lost = sorted(word for word in self.words if not _is_spelled(word, pieces))
        untidy = [
            word
            for word in lost
            if (bare := word.strip().lstrip("\ufeff"))
            and any(_is_spelled(form, pieces) for form in (bare, bare.lower(), bare.upper()))
        ]
        if untidy or 2 * len(lost) > len(self.words):
            warn(
                f"The grams cannot spell {len(lost)} of the lexicon's {len(self.words)} words, "
                f"such as {(untidy or lost)[0]!r}, so no transcript will hold them. Strip the "
                "words' line ends and give them the grams' case, or leave those words out."
            )

    def allows(self, text: str, following: str | None) -> bool:
        """Tell whether an allowed `text` may go on with a character, or with None may end."""
        word = text[text.rfind(self.separator) + 1 :]
        if following is None:
            return not text or word in self.words
        if following == self.separator:
            return word in self.words
        return word + following in self._beginnings
