from PIL import Image

from tutorials import from_tflite


def test_it_keeps_the_astronaut_and_drops_the_flag(tmp_path, capsys):
    from_tflite.main(["--folder", str(tmp_path)])

    assert "against LiteRT" in capsys.readouterr().out
    opacity = Image.open(tmp_path / "cutout.png").getchannel("A")
    assert opacity.getpixel((225, 120)) > 240
    assert opacity.getpixel((40, 60)) < 15
