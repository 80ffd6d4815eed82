# Serves the ONNX export that is mounted at /model, on the CPU. See docs/serving.md.
#   docker build -f docker/serve.Dockerfile -t nlptrials-serve .
FROM python:3.11.14-slim-bookworm

WORKDIR /opt/nlptrials
COPY constraints.txt requirements-serve.txt ./
RUN python3 -m pip install --no-cache-dir --constraint constraints.txt \
    --requirement requirements-serve.txt
COPY LICENSE README.md pyproject.toml setup.cfg ./
COPY trials trials
RUN python3 -m pip install --no-cache-dir --no-deps .

RUN useradd --create-home --no-log-init --uid 1000 server \
    && install --directory --mode 1777 /cache
ENV NLPTRIALS_CACHE=/cache/nlptrials \
    PYTHONUNBUFFERED=1
USER 1000
WORKDIR /cache
EXPOSE 8000
HEALTHCHECK --start-period=60s \
    CMD ["python3", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
# A published port does not reach a container's loopback. So it needs NLPTRIALS_API_KEY, or --no-key.
ENTRYPOINT ["nlptrials", "serve", "--host", "0.0.0.0"]
CMD ["/model"]
