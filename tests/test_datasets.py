import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernelbench import datasets
from kernelbench.data import named


@pytest.fixture
def served(tmp_path, monkeypatch, rng):
    """A made-up airfoil file on a loopback server, and an empty cache."""
    path = tmp_path / "site" / "00291" / "airfoil_self_noise.dat"
    path.parent.mkdir(parents=True)
    np.savetxt(path, rng.random((1503, 6)), delimiter="\t")
    server = HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    )
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setattr(named, "UCI", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(named, "AIRFOIL_SHA256", hashlib.sha256(path.read_bytes()).hexdigest())
    monkeypatch.setattr(named.pooch, "os_cache", lambda _: tmp_path / "cache")
    monkeypatch.delenv("KERNELBENCH_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield path
    server.shutdown()
    server.server_close()


def test_downloads_once_and_prefers_the_users_folder(served, tmp_path, monkeypatch):
    expected = np.loadtxt(served)
    assert_array_equal(datasets.load_airfoil(), expected)
    np.savetxt(served, expected + 1)
    assert_array_equal(datasets.load_airfoil(), expected)
    monkeypatch.setenv("KERNELBENCH_DATA", str(served.parent))
    assert_array_equal(datasets.load_airfoil(), expected + 1)


def test_a_failed_download_says_which_file_goes_where(served, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"data_akbilgic\.xlsx.*cache.*KERNELBENCH_DATA"):
        datasets.load_istanbul()
    served.write_text("1 2 3")
    with pytest.raises(FileNotFoundError, match="checksum is wrong"):
        datasets.load_airfoil()
    (served.parents[1] / "00247").mkdir()
    (served.parents[1] / "00247" / "data_akbilgic.xlsx").write_text("<html>")
    with pytest.raises(ValueError, match="not a workbook"):
        datasets.load_istanbul()
    assert not list((tmp_path / "cache").iterdir())


def test_generators():
    X, y = datasets.make_gaussian_classes((20_000, 20_000))
    assert_allclose(np.cov(X[y == -1].T), [[4, 2], [2, 2]], atol=0.1)
    assert_allclose(X[y == 1].mean(0), [-1, -1], atol=0.05)
    assert np.mean(datasets.make_disc(20_000)[1] == "inside") == pytest.approx(np.pi / 9, abs=0.01)
    x, z = datasets.make_sinc(noise=0)
    assert_allclose(z, np.sinc(x[:, 0] / 10 / np.pi))
    assert_array_equal(datasets.make_sinc(random_state=3)[1], datasets.make_sinc(random_state=3)[1])
