# Serves the model or export that is mounted at /model, on the CPU. See docs/serving.md.
#   docker build -f docker/serve.Dockerfile -t nlptrials-serve .
FROM python:3.11.14-slim-bookworm

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu

WORKDIR /opt/nlptrials
COPY constraints.txt ./
RUN python3 -m pip install --no-cache-dir --constraint constraints.txt \
    --no-deps --index-url "${TORCH_INDEX}" torch==2.13.0
COPY trials/requirements.txt trials/
RUN python3 -m pip install --no-cache-dir --constraint constraints.txt \
    --requirement trials/requirements.txt onnxruntime==1.32.0
COPY LICENSE README.md pyproject.toml setup.cfg ./
COPY trials trials
RUN python3 -m pip install --no-cache-dir --constraint constraints.txt ".[serve]" \
    && python3 -m pip check

RUN useradd --create-home --no-log-init --uid 1000 server \
    && install --directory --mode 1777 /cache
ENV NLPTRIALS_CACHE=/cache/nlptrials \
    HF_HOME=/cache/huggingface \
    PYTHONUNBUFFERED=1
USER 1000
WORKDIR /cache
EXPOSE 8000
HEALTHCHECK --start-period=60s \
    CMD ["python3", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
# A published port does not reach a container's loopback.
ENTRYPOINT ["nlptrials", "serve", "--host", "0.0.0.0"]
CMD ["/model"]
