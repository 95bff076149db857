from hypothesis import strategies as st

from tests.text.properties import PIECES


@st.composite
def texts(draw):
    """A few texts over a small alphabet, so that rare neighbours meet."""
    alphabet = draw(st.lists(st.sampled_from(PIECES), min_size=1, max_size=10))
    rng = draw(st.randoms(use_true_random=True))
    lengths = draw(st.lists(st.sampled_from([0, 1, 3, 8, 20, 60]), max_size=4))
    return ["".join(rng.choices(alphabet, k=length)) for length in lengths]


@st.composite
def sizes_and_overlaps(draw):
    size = draw(st.sampled_from([1, 2, 3, 4, 6, 9, 15, 30, 80, 200]))
    return size, draw(st.integers(0, size - 1))


def prose(rng, language, sentences):
    """Made-up sentences in paragraphs, with words and punctuation as in English or Chinese."""
    if language == "english":
        words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 8))) for _ in range(2000)]
        space, stop = " ", "."
    else:
        words = [chr(rng.randint(0x4E00, 0x9FA5)) for _ in range(2000)]
        space, stop = "", "。"
    return "".join(
        space.join(rng.choices(words, k=rng.randint(5, 30)))
        + stop
        + ("\n\n" if rng.random() < 0.1 else space)
        for _ in range(sentences)
    )
