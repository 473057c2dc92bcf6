# UNTESTED: no image has been built from this file. docs/engine/deployment.md says how to use it.
FROM python:3.12-slim

# The compiler stays, because Triton needs one at run time on a GPU.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

# On Linux, pip's default torch is a CUDA build of several GB. For a CPU, name PyTorch's index of CPU builds.
ARG TORCH_INDEX=
RUN pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch==2.13.0

ARG EXTRAS=audio,ray
COPY .gitignore CMakeLists.txt LICENSE README.md pyproject.toml /src/
COPY csrc /src/csrc
COPY engine /src/engine
COPY tools/livepath_audit /src/tools/livepath_audit
RUN pip install --no-cache-dir "/src[$EXTRAS]" && rm -rf /src

RUN useradd --create-home --uid 1000 livepath && install --directory --owner livepath /models
USER livepath
ENV HF_HOME=/models
VOLUME /models
EXPOSE 8000

# Not `serve`, which Ray may have replaced with its own.
ENTRYPOINT ["livepath", "serve", "--host", "0.0.0.0"]
CMD ["HuggingFaceTB/SmolLM2-135M-Instruct"]
