# What each run executes in. It holds neither evalgate nor Claude Code.
FROM debian:trixie-slim AS sandbox
# The certificates of a company's own authorities, as PEM, for a network that inspects TLS.
ARG EXTRA_CA_CERTS
RUN if [ -n "$EXTRA_CA_CERTS" ]; then mkdir -p /usr/local/share/ca-certificates \
        && printf '%s\n' "$EXTRA_CA_CERTS" >/usr/local/share/ca-certificates/extra.crt; fi \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        --option Dpkg::Options::=--force-unsafe-io --option Dpkg::Use-Pty=0 \
        ca-certificates curl git jq make node-corepack nodejs python-is-python3 python3 python3-pip python3-venv \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
    && useradd --uid 1000 --home-dir /sandbox/home --shell /bin/bash agent
# Debian has no uv, and its npm brings 350 more packages. uv's pin is that of requirements-dev.txt.
# A run can write only to its home, so that is where `pip install` and `npm install --global` put things.
RUN rm /usr/lib/python3*/EXTERNALLY-MANAGED \
    && echo uv==0.14.0 \
        --hash=sha256:db600d1278ae358b79cad74f956e1e147a9d234303dbf67c2749bb9f0446bb66 \
        --hash=sha256:48006965143d897c13ea391911db5611305bddbfb87cd3703ee5ffe72515a471 >/tmp/uv.txt \
    && pip install --quiet --no-cache-dir --disable-pip-version-check --root-user-action ignore -r /tmp/uv.txt \
    && COREPACK_HOME=/tmp/corepack corepack install --global \
        npm@10.9.11+sha512.3da90f8750d59cdb9ac567a167d74341cbc1026a49abb9271e20d62864b14f9f15d757035426732e1d8dfa98cc51a4f668a6e3cdfa5b82d73c31731e80dec88c \
    && mv /tmp/corepack/npm/* /opt/npm \
    && chmod -R a+rX /opt/npm \
    && ln -s /opt/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s /opt/npm/bin/npx-cli.js /usr/local/bin/npx \
    && printf '%s\n' 'prefix=${HOME}/.local' update-notifier=false >/opt/npm/npmrc \
    && rm -rf /tmp/*
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/sandbox/home/.local/bin UV_SYSTEM_CERTS=1

# The action's own container, which starts the sandboxes as its siblings.
FROM sandbox AS action
COPY requirements.txt /opt/evalgate/
RUN cd /opt/evalgate \
    && uv venv --quiet --no-cache /opt/venv \
    && uv pip install --quiet --no-cache --python /opt/venv --require-hashes -r requirements.txt \
    && echo /opt/evalgate >"$(echo /opt/venv/lib/python*/site-packages)/evalgate.pth"
COPY . /opt/evalgate/
# Importing writes the bytecode of what a run uses, in a third of the time that compiling everything takes.
RUN chmod -R a+rX /opt/evalgate; /opt/venv/bin/python -c "import anthropic, genai_prices.data" \
    & /opt/venv/bin/python -c "import entrypoint, evalgate.reports.markdown, evalgate.reports.table" && wait $!
ENTRYPOINT ["/opt/venv/bin/python", "-P", "/opt/evalgate/entrypoint.py"]
