# Pickles need the library versions that saved them. Python 3.11 brings scikit-learn 1.9, and later ones 1.10.
ARG PYTHON=3.11

FROM python:${PYTHON}-slim-bookworm AS build
ARG EXTRAS=lightgbm,catboost,onnx,skops,postgres,s3
# The usual XGBoost wheel brings 300 MB of GPU libraries.
ARG PACKAGES=xgboost-cpu
ARG LEVELS="x86-64-v3 x86-64-v4"
# Bytecode is compiled here, because a container with a read-only file system cannot save it.
ARG UV_COMPILE_BYTECODE=1
ENV PATH=/opt/votary/bin:$PATH
WORKDIR /src
RUN pip install --quiet "uv>=0.8,<1" && uv venv --quiet --python "$(command -v python)" /opt/votary
COPY pyproject.toml constraints.txt ./
RUN uv pip install --quiet --python /opt/votary --constraint constraints.txt \
    --requirement pyproject.toml --extra "$EXTRAS" $PACKAGES
COPY . .
RUN uv pip install --quiet --python /opt/votary --no-deps . \
    && install -m 755 deploy/docker/with-kernels /opt/votary/bin/ \
    && with-kernels --compile $LEVELS

FROM python:${PYTHON}-slim-bookworm
# LightGBM needs the OpenMP runtime.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --home-dir /state votary
# A new volume takes its owner from the folder that it is mounted on.
RUN install -d -o 10001 -g 10001 /models /state /files /secrets
COPY --from=build /opt/votary /opt/votary
ENV PATH=/opt/votary/bin:$PATH VOTARY_HOST=0.0.0.0 VOTARY_DIR=/models VOTARY_STATE=/state VOTARY_CACHE=/state/cache
USER 10001:10001
WORKDIR /state
VOLUME /state
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=10s --start-period=10m CMD ["python", "-IS", "-c", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.getenv('VOTARY_PORT', 8000))); c.request('GET', '/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["with-kernels"]
CMD ["votary", "serve"]
