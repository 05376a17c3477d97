import pytest
import semantic_text_splitter

from kernlet.memory.files import chunks_of


@pytest.mark.parametrize("gap", [" ", "\n", "\n\n"])
def test_a_long_file_is_split_a_window_at_a_time_and_loses_nothing(tmp_path, monkeypatch, gap):
    lengths, splitter = [], semantic_text_splitter.MarkdownSplitter

    class Watched:
        def __init__(self, size):
            self.real = splitter(size)

        def chunk_indices(self, text):
            lengths.append(len(text))
            return self.real.chunk_indices(text)

    monkeypatch.setattr(semantic_text_splitter, "MarkdownSplitter", Watched)
    text = gap.join(f"éword{n}" for n in range(25_000)) + " " * 250_000 + "end"
    (tmp_path / "long.md").write_text(text, "utf-8")
    chunks = chunks_of(tmp_path / "long.md", 800)
    assert [word for chunk in chunks for word in chunk.text.split()] == text.split()
    assert chunks[-1].metadata["line"] == text.count("\n") + 1
    assert max(lengths) < len(text) / 4 and sum(lengths) < len(text) * 1.1
