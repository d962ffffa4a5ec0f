FROM python:3.13-slim

WORKDIR /src
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
COPY . .
RUN pip install --no-cache-dir --no-deps . \
    && useradd --create-home --uid 1000 segue \
    && install -d -o segue /home/segue/.cache /home/segue/keys

USER segue
WORKDIR /home/segue
# Compiled kernels are kept here, as the install itself is read-only to this user.
ENV NUMBA_CACHE_DIR=/home/segue/.cache/numba PYTHONUNBUFFERED=1
CMD ["segue", "--help"]
