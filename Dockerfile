FROM python:3.11-slim AS build
# Beside `demo`, and separated by commas: pretrained,s3
ARG EXTRAS=
# The default build of torch for Linux brings several gigabytes of CUDA.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
WORKDIR /source
COPY constraints.txt .
RUN python -m venv /opt/feat2vec \
 && /opt/feat2vec/bin/pip install --no-cache-dir -c constraints.txt --index-url "$TORCH_INDEX" torch
COPY . .
RUN /opt/feat2vec/bin/pip install --no-cache-dir -c constraints.txt ".[demo${EXTRAS:+,$EXTRAS}]"

FROM python:3.11-slim
RUN useradd --create-home --uid 10001 feat2vec && install -d -o feat2vec /state /secrets /bucket
COPY --from=build /opt/feat2vec /opt/feat2vec
ENV PATH=/opt/feat2vec/bin:$PATH FEAT2VEC_HOME=/state FEAT2VEC_HOST=0.0.0.0 FEAT2VEC_PORT=8000
USER feat2vec
WORKDIR /home/feat2vec
# Fills Numba's cache, so that a container on the same kind of CPU need not compile at its start.
RUN python -c "import feat2vec.model.inference.row_sums; from feat2vec.service.index import quantised, scoring"
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s \
  CMD python -c "import os, urllib.request as u; u.urlopen('http://127.0.0.1:%s/healthz' % os.environ['FEAT2VEC_PORT'])"
CMD ["feat2vec", "serve"]
