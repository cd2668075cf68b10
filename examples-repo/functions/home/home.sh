#!/bin/sh
cat <<'HTML'
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>Meitner's examples</title>
<h1>Meitner's examples</h1>
<ul>
  <li><a href="/hello">/hello</a> is a shell script.
  <li><a href="/greet/Ada">/greet/Ada</a> is in Node.
  <li><a href="/words?text=The+cat+and+the+cat">/words</a> is in Python, and counts words.
  <li><a href="/primes/100000">/primes/100000</a> looks up what its build worked out.
</ul>
</html>
HTML
