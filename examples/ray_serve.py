"""TensorFlow Serving's REST API as replicas on Ray Serve:

serve run ray_serve:build model_name=iris model_base_path=s3://bucket/models/iris replicas=8
"""

from ray import serve


def build(arguments):
    """`arguments` are `replicas`, and flags of `tfthaw serve` whose values are text."""
    flags = dict(arguments)
    replicas = int(flags.pop("replicas", 2))

    def make_app():  # runs in each replica, which loads the model and polls for versions by itself
        from tfthaw.serve import create_app

        return create_app(**flags)

    replica = serve.ingress(make_app)()
    return serve.deployment(replica, name="tfthaw", num_replicas=replicas, max_ongoing_requests=32).bind()
