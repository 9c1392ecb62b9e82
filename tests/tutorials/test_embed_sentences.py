import onnx
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.support import samples
from tutorials import embed_sentences

WORDS = ["[PAD]", "[UNK]", "cats", "purr", "loudly", "rain", "falls"]

# MiniLM's interface, around one self-attention layer.
STAND_IN = """encoder (
    int64[batch, length] input_ids,
    int64[batch, length] attention_mask,
    int64[batch, length] token_type_ids
) => (float[batch, length, 32] last_hidden_state)
<int64[1] one = {1}, float floor = {-10000}, float zero = {0}> {
    words = Gather(word_table, input_ids)
    types = Gather(type_table, token_type_ids)
    x = Add(words, types)
    keys = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(x, keys)
    row = Unsqueeze(attention_mask, one)
    visible = Cast<to = 9>(row)
    bias = Where(visible, zero, floor)
    masked = Add(scores, bias)
    attention = Softmax(masked)
    last_hidden_state = MatMul(attention, x)
}"""


def test_it_ranks_sentences_of_any_length(tmp_path, monkeypatch, capsys):
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    model = samples.parse(
        STAND_IN,
        word_table=samples.random_floats(len(WORDS), 32) / 4,
        type_table=samples.random_floats(2, 32, seed=1) / 40,
    )
    (tmp_path / "onnx").mkdir()
    onnx.save(model, tmp_path / "onnx" / "model.onnx")
    monkeypatch.setattr(embed_sentences, "hf_hub_download", lambda _, name: str(tmp_path / name))

    sentences = ["rain falls " * 300, "cats purr loudly", "cats purr"]
    embed_sentences.main(["--folder", str(tmp_path), "cats purr", *sentences])

    out = capsys.readouterr().out
    assert "1 x 2 tokens" in out
    assert "3 x 512 tokens" in out
    ranking = [line.split(maxsplit=1) for line in out.splitlines()[-3:]]
    assert [sentence for _, sentence in ranking] == sentences[::-1]
    assert ranking[0][0] == "1.00"  # Padding leaves a sentence's vector as it was.
