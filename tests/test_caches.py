import lamina


def test_clearing_empties_memory_and_changes_no_result():
    x = lamina.tensor([1.0, 2.0], requires_grad=True)
    loss = (x * x).sum()
    lamina.empty(1000).neg()
    before = lamina.caches.statistics()
    assert before.caches["plans"].entries > 0
    assert before.pool.idle_bytes >= 4000

    lamina.caches.clear()
    after = lamina.caches.statistics()
    assert {"kernels", "plans", "recipes", "specs"} <= after.caches.keys()
    assert not any(cache.entries for cache in after.caches.values())
    assert after.pool.idle_bytes == 0
    loss.backward()
    assert x.grad.tolist() == [2, 4]


def test_kernels_come_from_disk_until_it_is_cleared(tmp_path, monkeypatch):
    def counts_after_adding(**options):
        lamina.caches.clear(**options)
        before = lamina.caches.statistics()
        assert (x + x).tolist() == [2]
        after = lamina.caches.statistics()
        compiled = after.kernels_compiled - before.kernels_compiled
        return compiled > 0, after.kernels_read_from_disk > before.kernels_read_from_disk

    x = lamina.tensor([1.0])
    x + x
    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path))
    assert counts_after_adding() == (True, False)
    assert counts_after_adding() == (False, True)
    assert counts_after_adding(disk=True) == (True, False)
    files = list(tmp_path.iterdir())
    assert lamina.caches.statistics().disk == (tmp_path, len(files), sum(file.stat().st_size for file in files))
