#!/bin/sh
# A build reads $SRC_PKG, where it runs, and writes $DEPLOY_PKG.
set -eu

mkdir "$DEPLOY_PKG"
cp words.py "$DEPLOY_PKG"
tr '[:upper:]' '[:lower:]' <stopwords.txt | sort -u >"$DEPLOY_PKG/stopwords.txt"
echo "prepared $(wc -l <"$DEPLOY_PKG/stopwords.txt") stop words"
