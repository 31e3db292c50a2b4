"""Every example but the shop. A watcher's last message shows that nothing else came before it."""

import signal

SENT = (0, [])


def test_a_free_worker_takes_the_next_job_and_then_that_of_one_that_dies(start, run, queues):
    assert run("work_queue.submit video --seconds 600") == (0, ["queued video"])
    busy = start("work_queue.worker").ready()
    assert busy.line() == "starting video"
    queues.put("jobs", b"nonsense")
    assert run("work_queue.submit a b --seconds 0") == (0, ["queued a", "queued b"])
    free = start("work_queue.worker").ready()
    assert free.line() == "not a job: b'nonsense'"
    assert free.read(4) == ["starting a", "finished a", "starting b", "finished b"]
    assert queues.take("jobs.failed") == b"nonsense"
    busy.kill()
    assert free.line() == "retrying video"


def test_every_medium_hears_of_a_payment_even_if_its_notifier_starts_later(start, run, queues):
    notifiers = {"push": start("payments.notify push").ready()}
    status, [announced] = run("payments.pay ada 1205")
    assert status == 0
    payment = announced.removeprefix("announced payment ")
    notifiers |= {medium: start(f"payments.notify {medium}") for medium in ("sms", "email")}
    for medium, notifier in notifiers.items():
        if medium != "push":
            notifier.ready()
        assert notifier.line() == f"{medium} to ada: you paid 12.05 EUR ({payment})"
        queues.put(f"payments.{medium}", b"{}")
        assert notifier.line() == "not a payment: b'{}'"
        assert queues.take(f"payments.{medium}.failed") == b"{}"
        notifier.interrupt()
        assert queues.ready(f"payments.{medium}") == 0


def test_logs_reach_those_who_watch_their_severity(start, run):
    pager, console = start("logs.watch error"), start("logs.watch warning error")
    pager.ready(), console.ready()
    assert run("logs.emit info started") == (1, ["nobody is watching info"])
    assert run("logs.emit warning slow") == run("logs.emit error down") == SENT
    assert console.read(2) == ["[warning] slow", "[error] down"]
    assert pager.line() == "[error] down"


def test_readings_reach_those_whose_patterns_match(start, run):
    heating, home = start("topics.watch *.*.temperature"), start("topics.watch home.#")
    heating.ready(), home.ready()
    assert run("topics.report office.temperature 9") == (
        1,
        ["nobody is watching office.temperature"],
    )
    for reading in ("home.door 1", "office.hall.temperature 19", "home.kitchen.temperature 21.5"):
        assert run(f"topics.report {reading}") == SENT
    assert heating.read(2) == ["office.hall.temperature = 19.0", "home.kitchen.temperature = 21.5"]
    assert home.read(2) == ["home.door = 1.0", "home.kitchen.temperature = 21.5"]


def test_documents_reach_those_who_want_all_or_any_of_their_headers(start, run):
    both, either = (
        start(f"headers.watch {it} --format pdf --language en") for it in ("all", "any")
    )
    both.ready(), either.ready()
    unwanted = run("headers.announce Menu --format html --language fr")
    assert unwanted == (1, ["nobody is watching for Menu"])
    assert run("headers.announce Facture --format pdf --language fr") == SENT
    assert run("headers.announce Invoice --format pdf --language en") == SENT
    assert either.read(2) == ["Facture", "Invoice"]
    assert both.line() == "Invoice"


def test_a_call_ends_in_an_answer_a_refusal_or_a_timeout(start, run, queues):
    assert run("rpc.client 1500") == (1, ["no server is running"])
    server = start("rpc.server").ready()
    queues.put("quotes", b"with no reply address")
    assert run("rpc.client 1500") == (0, ["1500 g costs 550 cents"])
    assert run("rpc.client 0") == (1, ["refused: Input should be greater than 0"])
    server.process.send_signal(signal.SIGSTOP)
    assert run("rpc.client 1 --timeout-ms 50") == (1, ["no answer in time"])
    server.process.send_signal(signal.SIGCONT)
    assert run("rpc.client 20") == (0, ["20 g costs 402 cents"])
