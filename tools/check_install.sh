#!/usr/bin/env bash
# Install the committed project outside the checkout, without TensorFlow, and run its main jobs: from a wheel
# at the lowest dependency versions that it declares, and from a git URL at the newest.
# Usage: tools/check_install.sh [PYTHON...]   (needs uv; the first interpreter should be the oldest)
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
git clone --quiet "$root" source
cp -r source/examples .
uv build --quiet --wheel --python "${1:-python3}" --out-dir dist source

main_jobs() {
  env/bin/python -c "import importlib.util as u; assert not u.find_spec('tensorflow')"
  env/bin/tfthaw show examples/model >/dev/null
  env/bin/tfthaw verify examples/model
  env/bin/tfthaw convert examples/model model.onnx --force
  env/bin/tfthaw run examples/model --input examples/features.json
}

uv venv --quiet --python "${1:-python3}" env
uv pip install --quiet --python env --resolution lowest-direct -r source/pyproject.toml dist/*.whl
main_jobs
for python in "${@:-python3}"; do
  uv venv --quiet --clear --python "$python" env
  uv pip install --quiet --python env "git+file://$root"
  main_jobs
done
