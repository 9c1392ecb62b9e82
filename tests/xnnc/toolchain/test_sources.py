import functools
import http.server
import shutil
import tarfile
import threading

import pytest

import xnnc
from xnnc.toolchain import sources

needs_apt = pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt")

UPSTREAM_ARCHIVE = "owner/Tiny/archive/abc123.tar.gz"
DEBIAN_ARCHIVE = "debian/pool/main/t/tiny/tiny_0.0~git1.abc.orig.tar.xz"


@pytest.fixture
def tree(tmp_path):
    tree = tmp_path / "root" / "tiny"
    (tree / "src").mkdir(parents=True)
    (tree / "src" / "tiny.c").write_text("int tiny;")
    (tree / "LICENSE").write_text("free")
    (tree / "README.md").write_text("unused")
    return tree


@pytest.fixture
def get(tree, tmp_path):
    """Get a package whose checksum is that of `tree` as it is now; return its files."""
    package = sources.Package(
        "tiny", "owner/Tiny", "abc123", "0.0~git1.abc", sources.tree_digest(tree)
    )
    folder = tmp_path / "out"
    folder.mkdir()

    def get():
        sources.get_sources([package], folder, lambda stage: None)
        return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}

    return get


EXPECTED = {"tiny/src/tiny.c": "int tiny;", "tiny/LICENSE": "free"}


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """Serve a folder on loopback, as upstream, on a machine with no apt sources."""
    site = tmp_path / "site"
    site.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(sources, "UPSTREAM", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("XNNPACK_ROOT", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        (tmp_path / "apt").mkdir()
        (tmp_path / "apt.conf").write_text(f'Dir::Etc "{tmp_path / "apt"}";\n')
        monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
        yield site
        server.shutdown()


@pytest.fixture
def mirror(site, tmp_path):
    """Make the same server apt's Debian mirror."""
    (tmp_path / "apt" / "sources.list").write_text(
        f"deb {sources.UPSTREAM}/debian bookworm main\n"
        f"deb {sources.UPSTREAM}/debian-security bookworm-security main\n"
    )


def publish(tree, archive, top="Tiny-abc123"):
    archive.parent.mkdir(parents=True)
    with tarfile.open(archive, f"w:{archive.suffix[1:]}") as tar:
        tar.add(tree, top)


def test_upstream_archive(tree, site, get):
    publish(tree, site / UPSTREAM_ARCHIVE)
    assert get() == EXPECTED


@needs_apt
@pytest.mark.parametrize("top", ["tiny-0.0", "."])
def test_debian_mirror(tree, site, mirror, get, top):
    assert sources.debian_mirrors() == [f"{sources.UPSTREAM}/debian"]
    publish(tree, site / DEBIAN_ARCHIVE, top)
    assert get() == EXPECTED


@needs_apt
def test_a_mirror_without_the_package_gives_way_to_upstream(tree, site, mirror, get):
    publish(tree, site / UPSTREAM_ARCHIVE)
    assert get() == EXPECTED


def test_xnnpack_root(tree, get, monkeypatch):
    monkeypatch.setenv("XNNPACK_ROOT", str(tree.parent))
    assert get() == EXPECTED


def test_a_wrong_xnnpack_root_is_not_replaced_by_a_download(tree, site, get, monkeypatch):
    publish(tree, site / UPSTREAM_ARCHIVE)
    monkeypatch.setenv("XNNPACK_ROOT", str(tree))
    with pytest.raises(xnnc.Error, match=r"XNNPACK_ROOT: .*tiny: no such folder"):
        get()


def test_xnnpack_root_of_another_commit(tree, get, monkeypatch):
    monkeypatch.setenv("XNNPACK_ROOT", str(tree.parent))
    (tree / "src" / "new.c").touch()
    with pytest.raises(xnnc.Error, match="not those of commit abc123"):
        get()


def test_a_changed_archive_is_refused(tree, site, get, tmp_path):
    (tree / "src" / "tiny.c").write_text("int changed;")
    publish(tree, site / UPSTREAM_ARCHIVE)
    with pytest.raises(xnnc.Error, match="checksum mismatch"):
        get()
    assert not list((tmp_path / "out").iterdir())


def test_a_truncated_archive_is_refused(tree, site, get):
    archive = site / UPSTREAM_ARCHIVE
    publish(tree, archive)
    archive.write_bytes(archive.read_bytes()[:100])
    with pytest.raises(xnnc.Error, match="could not get the source of tiny"):
        get()


def test_an_archive_cannot_write_outside_its_folder(tree, site, get, tmp_path):
    publish(tree, site / UPSTREAM_ARCHIVE, "../../escaped")
    with pytest.raises(xnnc.Error, match="outside the destination"):
        get()
    assert not list(tmp_path.rglob("escaped"))


def test_with_no_source_the_error_says_what_to_do(get):
    with pytest.raises(xnnc.Error, match=r"(?s)abc123.tar.gz: HTTP Error 404.*Set XNNPACK_ROOT"):
        get()
