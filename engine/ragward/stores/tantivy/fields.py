"""The index's schema: what is written to each field, and how it is asked for.

Queries are built from terms, never parsed, so no character of a user's text is syntax, bar the quotes.
"""

import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import tantivy
from tantivy import Occur, Query

from ragward.kernels.arrays import Int64s
from ragward.model.access import MAX_REQUIRED_LISTS, Filter, decode_rules
from ragward.model.identity import key_of
from ragward.stores.records import postings_of
from ragward.stores.tantivy.rows import Indexed, Row, fingerprint_of
from ragward.stores.terms import RULED, Translator, index_terms, list_term, passing_rules, rule_terms
from ragward.text.analyzer import Analyzer
from ragward.text.cleaning import normalise
from ragward.text.column import buffers, from_strings, offsets_of
from ragward.text.structure import Structure

FORMAT = 2

# Thai and Lao, Myanmar, Khmer, kana and Han: in a phrase, each character is a word.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff])"
)
_WORDS = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple()).filter(tantivy.Filter.ascii_fold()).build()
_QUOTED = re.compile('"([^"]*)"|“([^“”]*)”')


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_text_field("terms", tokenizer_name="whitespace", index_option="freq")  # from our analyzer
    builder.add_text_field("words", tokenizer_name="words", index_option="position")  # unstemmed, for phrases
    for name in ("principals", "metadata", "key", "place"):
        builder.add_text_field(name, tokenizer_name="raw", index_option="basic")
    builder.add_text_field("state", tokenizer_name="raw", index_option="basic")  # on a document's first row
    builder.add_bytes_field("row", stored=True)
    return builder.build()


SCHEMA = _schema()


def prepared(index: tantivy.Index) -> tantivy.Index:
    index.register_tokenizer("words", _WORDS)
    index.config_reader("manual")
    return index


def state_of(key: bytes, record_fingerprint: int, access_fingerprint: int) -> str:
    return f"{key.hex()} {record_fingerprint} {access_fingerprint}"


def row_address(key: bytes, fingerprint: int, chunk_index: int) -> str:
    return f"{key.hex()} {fingerprint} {chunk_index}"


def to_documents(documents: list[Indexed], analyzer: Analyzer) -> Iterator[tantivy.Document]:
    terms = _terms(documents, analyzer)
    for (key, record, access), rows in documents:
        principals = _hashes(access.principals)
        metadata = _hashes([*index_terms(access.metadata), *rule_terms(decode_rules(access.rules))])
        heading = _folded(record.heading)
        for row in rows:
            document = tantivy.Document(key=key.hex(), place=row_address(*row[:3]), terms=next(terms))
            if row is rows[0]:
                document.add_text("state", state_of(key, row.fingerprint, fingerprint_of(access)))
            if row.text:
                values = {
                    "words": [heading, _folded(Structure.decode(row.structure).prefix), _folded(row.text)],
                    "principals": principals,
                    "metadata": metadata,
                }
                document.extend(values, SCHEMA)
            document.add_bytes("row", row.pack())
            yield document


def read_row(searcher: tantivy.Searcher, address: tantivy.DocAddress) -> Row:
    return Row.unpack(bytes(searcher.doc(address).get_first("row") or b""))


def text_query(text: str, analyzer: Analyzer, phrases: list[list[str]]) -> Query:
    """Returns a BM25 query for any of the text's terms, in which each of `phrases` must occur."""
    terms, repeats = analyzer.query(text)
    weighted = [
        (Occur.Should, Query.boost_query(Query.term_query(SCHEMA, "terms", term, "freq"), repeat))
        for term, repeat in zip(_spelled(terms).split(), repeats.tolist(), strict=True)
    ]
    return restricted(Query.boolean_query(weighted), list(map(_phrase, phrases)))


def quoted_phrases(text: str) -> list[list[str]]:
    """Returns the words of each phrase that the text has in double quotes."""
    quoted = [_WORDS.analyze(_folded("".join(found))) for found in _QUOTED.findall(text)]
    return [words for words in quoted if words]


def filter_queries(filter: Filter, searcher: tantivy.Searcher) -> list[Query]:
    def is_indexed(term: str) -> bool:
        return searcher.doc_freq("metadata", *_hashes([term])) > 0

    conditions = list(filter.conditions)
    if is_indexed(RULED):
        lists = sum(is_indexed(list_term(position)) for position in range(MAX_REQUIRED_LISTS))
        conditions.append(passing_rules(filter, lists))
    return [any_of("principals", _hashes(filter.principals)), *map(_Translator().translate, conditions)]


class _Translator(Translator[Query]):
    def holding(self, terms: Collection[str]) -> Query:
        return any_of("metadata", _hashes(terms))

    def among(self, keys: Collection[bytes]) -> Query:
        return any_of("key", [key.hex() for key in keys])

    def all_of(self, queries: list[Query]) -> Query:
        return Query.boolean_query([(Occur.Must, query) for query in queries or [Query.all_query()]])

    def any_of(self, queries: list[Query]) -> Query:
        return Query.boolean_query([(Occur.Should, query) for query in queries])

    def negated(self, query: Query) -> Query:
        return Query.boolean_query([(Occur.Must, Query.all_query()), (Occur.MustNot, query)])


def any_of(field: str, values: list[str]) -> Query:
    return Query.term_set_query(SCHEMA, field, values)


def restricted(query: Query, conditions: list[Query], occur: Occur = Occur.Must) -> Query:
    """Restricts a query by conditions, which add nothing to its scores."""
    required = [(Occur.Must, Query.const_score_query(condition, 0.0)) for condition in conditions]
    return Query.boolean_query([(occur, query), *required])


def _phrase(words: list[str]) -> Query:
    if len(words) == 1:
        return Query.term_query(SCHEMA, "words", words[0], "basic")
    return Query.phrase_query(SCHEMA, "words", [*words])


def _terms(documents: list[Indexed], analyzer: Analyzer) -> Iterator[str]:
    """Yields each row's terms, spelled out as often as they occur."""
    data, bounds = buffers(from_strings([row.text for _, rows in documents for row in rows]))
    headings = [entry.record.heading if rows[0].text else "" for entry, rows in documents]
    sources = [entry.record.source if rows[0].text else "" for entry, rows in documents]
    structures = from_strings([row.structure for _, rows in documents for row in rows])
    owners = np.repeat(np.arange(len(documents)), [len(rows) for _, rows in documents])
    forward = postings_of(
        analyzer, headings, sources, owners, structures, data, bounds[:-1], bounds[1:]
    ).by_row()
    terms = np.repeat(forward.terms, forward.frequencies)
    offsets = offsets_of(forward.frequencies.astype(np.int64))[forward.offsets].tolist()
    return (_spelled(terms[offsets[row] : offsets[row + 1]]) for row in range(len(owners)))


def _spelled(terms: Int64s) -> str:
    return terms.tobytes().hex(" ", 8)


def _hashes(names: Iterable[str]) -> list[str]:
    """Hashes names, since tantivy drops a term that is too long."""
    return [key_of(name).hex() for name in names]


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return " ".join(_UNSPACED.split(normalise("NFC", normalise("NFKD", text).casefold())))
