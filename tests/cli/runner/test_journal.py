from textcrf_torch.cli.runner.journal import Journal


def test_a_journal_truncated_at_any_byte_has_only_complete_sources(tmp_path):
    journal = Journal(tmp_path)
    expected = {"a": [{"n": [1]}, {"n": "]\n"}], "b": [], "c": [{"n": 3}]}
    for key, index in (("a", 0), ("c", 0), ("a", 1)):
        journal.add_row(key, expected[key][index])
    for key in expected:
        journal.commit_rows(key)
    journal.close()
    (path,) = tmp_path.iterdir()
    content, entry_counts = path.read_bytes(), set()
    for size in range(len(content) + 1):
        path.write_bytes(content[:size])
        entries = journal.read_entries()
        assert all(list(entry.read_rows()) == expected[key] for key, entry in entries.items())
        entry_counts.add(len(entries))
    assert entry_counts == {0, 1, 2, 3}


def test_a_later_run_replaces_an_entry(tmp_path):
    for run_index in range(12):
        journal = Journal(tmp_path)
        journal.commit_rows("a", output_digest=str(run_index))
        journal.close()
        assert journal.read_entries()["a"].output_digest == str(run_index)
