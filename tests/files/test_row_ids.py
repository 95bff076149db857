import random
from array import array

from ragward.files.row_ids import RowIds


def test_each_key_leads_to_its_table_however_the_runs_were_merged():
    ids, expected, chance = RowIds(), {}, random.Random(0)
    for table, size in enumerate(chance.choices([0, 1, 5, 200], k=60)):
        keys = [chance.getrandbits(64) for _ in range(size)]
        assert ids.add(table, array("Q", keys + keys[:2])) == min(size, 2)
        expected |= dict.fromkeys(keys, table)
    assert {key: ids.table_of(key) for key in expected} == expected
    assert {ids.table_of(key ^ 1) for key in expected} == {None}
