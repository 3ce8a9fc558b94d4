# tests/extra/test_image.py builds this with buildah, and runs the image as the manifests do.
ARG BASE=python:3.11.14-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1
WORKDIR /opt/source
COPY requirements.txt ./
# Only the sandbox and the simulator's charts use these, and they are a third of the size.
RUN grep -Ev '^(py-rattler|matplotlib|contourpy|cycler|fonttools|kiwisolver|pillow)==' requirements.txt > image.txt
RUN python -m venv --without-pip /opt/huddle
RUN python -m pip --python /opt/huddle/bin/python install --no-deps -r image.txt
COPY pyproject.toml README.md LICENSE ./
COPY manifests manifests
COPY operator operator
COPY placement placement
RUN python -m pip wheel --no-deps --wheel-dir dist .
RUN python -m pip --python /opt/huddle/bin/python install --no-deps dist/*.whl

# For Tilt: runs the sources, which the user may overwrite, and restarts when they change.
FROM build AS development
RUN python -m pip install watchfiles==1.3.0 && chown -R 65532 /opt/source
ENV HOME=/tmp PYTHONPATH=/opt/source/operator:/opt/source/placement
USER 65532:65532
ENTRYPOINT ["watchfiles", "/opt/huddle/bin/huddle run --listen=0.0.0.0:8080 -v", "/opt/source"]

FROM ${BASE}
COPY --from=build /opt/huddle /opt/huddle
ENV HOME=/tmp PATH=/opt/huddle/bin:$PATH
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/opt/huddle/bin/huddle"]
CMD ["run", "--listen=0.0.0.0:8080"]
