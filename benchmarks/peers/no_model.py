"""What the labelled pool gives with no language model at all."""

from statistics import mode

from benchmarks.peers.jobs import NOTHING, Checkpoint
from harnessopt.runtimes.retrieval import Index


def _rule(note, answer):
    return [Checkpoint(NOTHING, note, lambda _, tasks: [answer(task.text) for task in tasks])]


def commonest(job, client):
    answer = mode(task.target for task in job.suite.train)
    return _rule(answer, lambda _: answer)


def by_words(job, client):
    train = job.suite.train
    index = Index([task.text for task in train])
    return _rule("k=1", lambda text: train[index.nearest(text, 1)[0]].target)


def by_meaning(job, client):
    from benchmarks.peers.embeddings import MiniLM

    train, embed = job.suite.train, MiniLM()
    vectors = embed([task.text for task in train])
    return _rule("k=1", lambda text: train[(vectors @ embed([text])[0]).argmax()].target)
