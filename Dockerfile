ARG PYTHON_IMAGE=python:3.13-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY src src
RUN python -m venv /opt/shadowlane \
    && /opt/shadowlane/bin/pip install --no-cache-dir --only-binary :all: -c constraints.txt .

FROM ${PYTHON_IMAGE}
RUN useradd --uid 10001 --user-group --home-dir /var/lib/shadowlane --shell /usr/sbin/nologin shadowlane \
    && install -d -o shadowlane -g shadowlane -m 700 /var/lib/shadowlane
COPY --from=build /opt/shadowlane /opt/shadowlane
# Mount the config's folder at /etc/shadowlane, and set its storage.data_dir to /var/lib/shadowlane.
ENV PATH=/opt/shadowlane/bin:$PATH \
    SHADOWLANE_CONFIG=/etc/shadowlane/shadowlane.yaml
# A number, since Kubernetes can't tell from a name that it is not root.
USER 10001:10001
WORKDIR /var/lib/shadowlane
EXPOSE 8080 8081 8082 8083
ENTRYPOINT ["shadowlane"]
CMD ["serve"]
