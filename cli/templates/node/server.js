import { createServer } from "node:http";

createServer((request, response) => {
  console.log(request.method, request.url);
  response.setHeader("Content-Type", "text/plain; charset=utf-8");
  response.end("Hello, world!\n");
}).listen(Number(process.env.PORT ?? 3000));
