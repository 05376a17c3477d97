import json
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.model
def test_add_search_chat_and_remove(cli, provider, tmp_path):
    notes = tmp_path / "notes"
    notes.mkdir()
    (notes / "pets.md").write_text("# Pets\n\nOur cat is called Miso.\n")
    (notes / "car.txt").write_text("The car is blue.")
    (notes / "old.txt").write_bytes("café".encode("cp1252"))
    first = cli("memory", "add", "notes")
    assert first.returncode == 1 and "old.txt:1:1: The file is not UTF-8" in first.stderr
    (notes / "car.txt").write_text("The car is red.")
    again = cli("memory", "add", "notes/car.txt", notes / "pets.md")
    assert "car.txt: 1 written, 0 unchanged, 1 removed" in again.stderr
    assert "pets.md: 0 written, 1 unchanged, 0 removed" in again.stderr
    best = json.loads(cli("memory", "search", "kitten's name", "-n", "1", "--json").stdout)
    assert best["metadata"] == {"source": (notes / "pets.md").as_posix(), "line": 1}
    assert cli("chat", "--memory", input="Which colour is the vehicle?\n").stdout == "ok\n"
    assert "The car is red." in provider.said[0][1]
    cli("memory", "remove", "notes/car.txt")
    assert cli("memory", "list").stdout == f"1\t{(notes / 'pets.md').as_posix()}\n"
    slip = cli("memory", "remove", "note")
    assert slip.returncode == 1 and "not in the collection" in slip.stderr
    assert "notes: 1 removed" in cli("memory", "remove", "notes").stderr


def test_searching_a_store_that_is_not_there_does_not_make_one(cli, tmp_path):
    done = cli("memory", "search", "cats")
    assert done.returncode == 1 and "kernlet memory add" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.model
def test_the_example_answers_from_the_manual(program, provider):
    done = program(EXAMPLES / "memory_docs.py", "How do I shorten a conversation with a reducer?")
    assert done.returncode == 0 and "history.md" in done.stdout
    assert "drops whole turns" in provider.said[-1][1]
