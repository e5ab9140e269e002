"""Every model of the shared corpus, through a load and a save."""

import pytest
from support.checkpoint_files import contents
from support.corpus_models import cases

import tfthaw
from tfthaw.formats.model_files import read_model_file

MODELS = cases("[hr]*", "saved_model", "meta_graph", "graph")


def rewritten(path, case, target):
    """A save that copies no file, as after an edit."""
    model = tfthaw.load(path, next((run["tags"] for run in case.get("runs", ())), None))
    for variable in model.variables.values():
        if variable.has_value:
            variable.value = variable.value
    if case["kind"] != "graph":
        model.meta_graph.meta_info_def.tensorflow_git_version += "+"
    return model, model.save(target / path.name)


@pytest.mark.parametrize(("path", "case"), MODELS)
def test_messages_and_tensors_stay(path, case, tmp_path):
    model, saved = rewritten(path, case, tmp_path)
    again = tfthaw.load(saved, model.tags)
    assert again.meta_graph == model.meta_graph
    assert read_model_file(saved).tag_sets == read_model_file(path).tag_sets
    assert contents(again.checkpoint or {}) == contents(model.checkpoint or {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "case"), [item for item in MODELS if item.values[1]["kind"] == "saved_model"]
)
def test_tensorflow_loads_what_it_loaded(path, case, tmp_path):
    import tensorflow as tf

    model, saved = rewritten(path, case, tmp_path)

    def by_session(folder):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.compat.v1.saved_model.load(session, model.tags, str(folder))

    def by_objects(folder):
        tf.saved_model.load(str(folder), model.tags)

    def loads(load):
        try:
            load(path)
        except Exception:
            return False
        return True

    loaders = list(filter(loads, (by_session, by_objects)))
    if not loaders:  # only an op that this TensorFlow lacks excuses that
        with pytest.raises(Exception, match=r"Op type not registered|No OpKernel|not available in GraphDef"):
            by_session(path)
        pytest.skip("this TensorFlow lacks an op of the original")
    for load in loaders:
        load(saved)
