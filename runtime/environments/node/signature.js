// Tells the form of a plain function from its source, as `(context, callback)`, `(req, res)` and `(event, context)`
// have the same length.
//
// Fission's context has a request and a response, and its callback can only be called. So what a function does with its
// parameters either shows Fission's form, or shows that it cannot work in that form. Names count only after that.

import { parseExpressionAt } from "acorn";

/**
 * @typedef {{type: string} & Record<string, any>} Node A node of the syntax tree.
 *
 * @typedef {object} Usage What a function does with one parameter.
 * @property {string} name In lower case, without leading underscores. It is empty for a pattern.
 * @property {Set<string>} members The properties that it reads or writes.
 * @property {boolean} isCalled
 * @property {boolean} isPassedOn Whether it is used whole, as an argument for example.
 *
 * @typedef {object} Inference
 * @property {"fission" | "fetch" | "node" | "lambda"} form
 * @property {"fetch" | "lambda"} [mayBe] Another form, for which only the name of its one parameter speaks.
 * @property {boolean} [mayUseResponse] In Fission's form, whether it can answer through `context.response`.
 */

const RESPONSE_MEMBERS = words(`end write writeHead setHeader statusCode status send sendStatus sendFile json redirect
  set type cookie`);
const EVENT_MEMBERS = words(`rawPath rawQueryString queryStringParameters pathParameters requestContext routeKey
  isBase64Encoded`);
const LAMBDA_CONTEXT_MEMBERS = words(
  "awsRequestId functionName getRemainingTimeInMillis callbackWaitsForEmptyEventLoop",
);
const REQUEST_MEMBERS = words("json text formData arrayBuffer blob bytes clone");

/**
 * @param {Function} userFunction
 * @returns {Inference}
 */
export function inferForm(userFunction) {
  const tree = parse(Function.prototype.toString.call(userFunction));
  if (!tree) return { form: "fission", mayUseResponse: true };
  const [first, second] = [0, 1].map((index) => usage(tree.params[index], tree.body));
  const hasSecond = userFunction.length > 1;
  const mayUseResponse = first.isPassedOn || first.members.has("response") || mentionsResponse(tree);

  if (uses(first, ["request", "response"]) || second.isCalled || uses(second, ["call", "apply", "bind"])) {
    return { form: "fission", mayUseResponse };
  }
  // The `ws` library's sockets and sets of them, which Fission's WebSocket functions take, have none of these members.
  if (uses(second, RESPONSE_MEMBERS)) return { form: "node" };
  if (uses(first, EVENT_MEMBERS) || uses(second, LAMBDA_CONTEXT_MEMBERS)) return { form: "lambda" };
  if (uses(first, REQUEST_MEMBERS)) return { form: "fetch" };

  const isEvent = /^(event|evt)$/.test(first.name);
  const isRequest = /^(request|req)$/.test(first.name);
  if (hasSecond || !first.isPassedOn) {
    const results = returned(tree.body);
    if (results.some(makesResponse)) return { form: "fetch" };
    if (results.some(makesLambdaResult)) return { form: "lambda" };
  }
  if (hasSecond) {
    const isContext = /^(env|.*ctx|.*context|)$/.test(second.name);
    if (/^(res|resp|response)$/.test(second.name)) return { form: "node" };
    if (isEvent && isContext) return { form: "lambda" };
    if (isRequest && isContext) return { form: "fetch" };
    return { form: "fission", mayUseResponse };
  }
  if (isEvent) return { form: "fission", mayBe: "lambda" };
  if (isRequest) return { form: "fission", mayBe: "fetch" };
  return { form: "fission", mayUseResponse };
}

/**
 * The tree of a function or a method. There is none for a bound or a native function.
 *
 * @param {string} source
 * @returns {Node | undefined}
 */
function parse(source) {
  /** @type {import("acorn").Options} */
  const options = { ecmaVersion: "latest", allowImportExportEverywhere: true, checkPrivateFields: false };
  for (const text of [`(${source})`, `({${source}})`]) {
    try {
      const tree = /** @type {Node} */ (parseExpressionAt(text, 0, options));
      return tree.type === "ObjectExpression" ? tree.properties[0].value : tree;
    } catch {
      // It may be of the other kind.
    }
  }
  return undefined;
}

/**
 * @param {Node | undefined} parameter
 * @param {Node} body
 * @returns {Usage}
 */
function usage(parameter, body) {
  const found = { name: "", members: /** @type {Set<string>} */ (new Set()), isCalled: false, isPassedOn: false };
  const target = parameter?.type === "AssignmentPattern" ? parameter.left : parameter;
  if (!target) return found;

  /** @param {Node} pattern */
  function destructure(pattern) {
    if (pattern.type !== "ObjectPattern") found.isPassedOn = true;
    for (const property of pattern.properties ?? []) {
      if (property.type === "RestElement" || property.computed) found.isPassedOn = true;
      else found.members.add(keyOf(property));
    }
  }

  /** @param {Node} node */
  function visit(node) {
    for (const [role, child] of children(node)) {
      const isLabel = (role === "property" || role === "key") && !node.computed;
      if (child.type !== "Identifier") {
        if (!declares(child, target.name)) visit(child);
      } else if (child.name === target.name && !isLabel) {
        if (role === "object" && (!node.computed || node.property.type === "Literal")) {
          found.members.add(String(node.property.name ?? node.property.value));
        } else if (role === "callee") found.isCalled = true;
        else if (role === "init") destructure(node.id);
        else found.isPassedOn = true;
      }
    }
  }

  if (target.type === "Identifier") {
    found.name = target.name.replace(/^_+/, "").toLowerCase();
    visit({ type: "Function", body });
  } else {
    destructure(target);
  }
  return found;
}

/**
 * Whether a scope has a variable of its own with this name. Minified code uses the same few names everywhere.
 *
 * @param {Node} scope
 * @param {string} name
 */
function declares(scope, name) {
  const statements = scope.type === "BlockStatement" ? scope.body : [scope.init, scope.left];
  const variables = statements.flatMap((/** @type {Node?} */ statement) =>
    statement?.type === "VariableDeclaration" && statement.kind !== "var" ? statement.declarations : [],
  );
  return [...(scope.params ?? []), scope.param, ...variables].some((pattern) => binds(pattern, name));
}

/**
 * @param {Node | undefined} pattern
 * @param {string} name
 * @returns {boolean}
 */
function binds(pattern, name) {
  if (!pattern) return false;
  if (pattern.type === "Identifier") return pattern.name === name;
  return children(pattern).some(([role, child]) => !["init", "key", "right"].includes(role) && binds(child, name));
}

/**
 * The expressions that a function's body returns, less those of the functions inside it.
 *
 * @param {Node} node
 * @returns {Node[]}
 */
function returned(node) {
  if (node.type === "ReturnStatement") return node.argument ? [node.argument] : [];
  if (!/Statement$|^CatchClause$|^SwitchCase$/.test(node.type)) return [node];
  const statements = children(node).filter(([, child]) => /Statement$|^CatchClause$|^SwitchCase$/.test(child.type));
  return statements.flatMap(([, child]) => returned(child));
}

/** @param {Node} node */
function makesResponse({ callee }) {
  return (callee?.object ?? callee)?.name === "Response";
}

/** @param {Node} node */
function makesLambdaResult(node) {
  const keys = node.type === "ObjectExpression" ? node.properties.map(keyOf) : [];
  return keys.includes("statusCode") && !keys.includes("status");
}

/**
 * Whether a function may reach the response in a roundabout way: through `request.res`, or through `arguments`.
 *
 * @param {Node} node
 * @returns {boolean}
 */
function mentionsResponse(node) {
  if (node.name === "arguments" || (node.property ?? node.key)?.name === "res") return true;
  return children(node).some(([, child]) => mentionsResponse(child));
}

/**
 * Each node directly under this one, with the name of the field that holds it.
 *
 * @param {Node} node
 * @returns {[string, Node][]}
 */
function children(node) {
  /** @type {[string, Node][]} */
  const found = [];
  for (const role in node) {
    for (const child of Array.isArray(node[role]) ? node[role] : [node[role]]) {
      if (typeof child?.type === "string") found.push([role, child]);
    }
  }
  return found;
}

/** @param {Node} property */
function keyOf({ key }) {
  return String(key?.name ?? key?.value);
}

/**
 * @param {Usage} parameter
 * @param {string[]} members
 */
function uses(parameter, members) {
  return members.some((member) => parameter.members.has(member));
}

/** @param {string} text */
function words(text) {
  return text.split(/\s+/);
}
