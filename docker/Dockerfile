# A Determined task image, which also runs the nlptrials command. See docs/docker.md.
#   docker build -f docker/Dockerfile -t nlptrials:cpu .
#   docker build -f docker/Dockerfile -t nlptrials:cuda --build-arg TORCH_BUILD=cu126 .
FROM python:3.11.14-slim-bookworm

# cpu, or one of PyTorch's CUDA builds, whose wheels bring the CUDA libraries with them.
ARG TORCH_BUILD=cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/${TORCH_BUILD}

# Not a virtual environment: Determined runs `pip install --user` in each container.
WORKDIR /opt/nlptrials
COPY constraints.txt ./
RUN python3 -m pip install --no-cache-dir --constraint constraints.txt \
    --no-deps --index-url "${TORCH_INDEX}" torch==2.13.0
COPY requirements-serve.txt ./
COPY trials/requirements.txt trials/
RUN python3 -m pip install --no-cache-dir --constraint constraints.txt \
    --requirement trials/requirements.txt --requirement requirements-serve.txt onnx==1.24.0
COPY LICENSE README.md pyproject.toml setup.cfg ./
COPY experiments experiments
COPY trials trials
RUN python3 -m pip install --no-cache-dir --no-deps . && python3 -m pip check

# Open to every user, as Determined and `docker run --user` choose their own.
RUN useradd --create-home --no-log-init --uid 1000 trial \
    && install --directory --mode 1777 /cache /project
ENV NLPTRIALS_CACHE=/cache/nlptrials \
    HF_HOME=/cache/huggingface \
    NLPTRIALS_DATA=/data \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PYTHONUNBUFFERED=1
USER 1000
WORKDIR /project
CMD ["nlptrials", "--help"]
