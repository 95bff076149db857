"""tantivy: BM25 over the large tenant, with English stems, no positions and no count of matches."""

from pathlib import Path

import tantivy
from corpus.workload import LARGE_TENANT, Workload
from tantivy import Filter, Occur, TextAnalyzerBuilder, Tokenizer

from benches.cases import TOP_K, Query, Scope


def build(workload: Workload, folder: Path) -> None:
    schema = tantivy.SchemaBuilder()
    schema.add_integer_field("row", stored=True)
    schema.add_text_field("text", stored=True, tokenizer_name="en_stem", index_option="freq")
    schema.add_text_field("roles", tokenizer_name="raw", index_option="basic")
    writer = tantivy.Index(schema.build(), str(folder)).writer(1_000_000_000, 1)  # so one segment
    for passage in workload.of_tenant(LARGE_TENANT).select(["row", "text", "roles"]).to_pylist():
        writer.add_document(tantivy.Document(**passage))
    writer.commit()
    writer.wait_merging_threads()


class Tantivy:
    def __init__(self, folder: Path) -> None:
        index = tantivy.Index.open(str(folder))
        self._schema, self._searcher = index.schema, index.searcher()
        words = TextAnalyzerBuilder(Tokenizer.simple()).filter(Filter.lowercase())
        self._analyzer = words.filter(Filter.stemmer("english")).build()

    def lexical(self, scope: Scope):
        allowed = scope.roles and tantivy.Query.const_score_query(self._any("roles", scope.roles, "basic"), 0)

        def search(query: Query) -> list[int]:
            wanted = self._any("text", set(self._analyzer.analyze(query.text)), "freq")
            if allowed:
                wanted = tantivy.Query.boolean_query([(Occur.Must, wanted), (Occur.Must, allowed)])
            hits = self._searcher.search(wanted, TOP_K, count=False).hits
            return [self._searcher.doc(address)["row"][0] for _, address in hits]

        return search

    def _any(self, field: str, terms, option: str) -> tantivy.Query:
        clauses = [
            (Occur.Should, tantivy.Query.term_query(self._schema, field, term, option)) for term in terms
        ]
        return tantivy.Query.boolean_query(clauses)
