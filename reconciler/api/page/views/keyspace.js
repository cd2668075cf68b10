import { go, withQuery } from "../address.js";
import { Action, Field } from "../components/action.js";
import { Search } from "../components/filters.js";
import { Card, Heading, Loaded } from "../components/layout.js";
import { Pager } from "../components/table.js";
import { Age, Code, Empty, Facts } from "../components/text.js";
import { bodyText, fromBase64, size, toBase64 } from "../format.js";
import { usePoll } from "../poll.js";
import { html } from "../preact.js";

/** @param {import("../scope.js").ViewProps} props */
export function KeyspaceView({ scope, item, query }) {
  const path = `state/${encodeURIComponent(item)}`;
  const filter = { prefix: query.prefix, cursor: query.cursor };
  const keys = usePoll(() => scope.get(path, filter), [filter]);
  const drawKey = (/** @type {string} */ key) => html`<li key=${key}>
    <a class="mono" href=${withQuery({ key, cursor: query.cursor })} aria-current=${key === query.key}>${key}</a>
  </li>`;
  const draw = (/** @type {import("../types.js").Page<string>} */ { items, cursor }) => html`<${Card} title="Keys">
    ${items.length > 0 ? html`<ul class="keys">${items.map(drawKey)}</ul>` : html`<${Empty}>There are no such keys.<//>`}
    <${Pager} current=${query.cursor} next=${cursor} />
  <//>`;
  return html`
    <${Heading} title=${item} about="A keyspace. Choose a key to see its value." />
    <${Search} label="Keys that begin with" name="prefix" value=${query.prefix} />
    <div class="columns">
      <${Loaded} from=${keys} draw=${draw} />
      ${query.key && html`<${Value} key=${query.key} scope=${scope} path="${path}/value" name=${query.key} />`}
    </div>`;
}

/** @param {{scope: import("../scope.js").Scope, path: string, name: string}} props */
function Value({ scope, path, name }) {
  const entry = usePoll(() => scope.get(path, { key: name }), []);

  /** @param {import("../types.js").Entry} entry */
  function draw({ value, version, expiresAt }) {
    const text = fromBase64(value);
    // Both name the version that was seen, so that neither undoes what a function has written since.
    const remove = () => scope.send("DELETE", path, undefined, { key: name, ifVersion: version }).then(() => go(withQuery({ key: "" })));
    const save = (/** @type {Record<string, string>} */ fields) => {
      const ttl = expiresAt ? `${Math.max(1, Math.ceil((Date.parse(expiresAt) - Date.now()) / 1000))}s` : "0";
      // A text area turns every line's end into LF.
      const edited = text?.includes("\r\n") ? fields.value.replace(/\r?\n/g, "\r\n") : fields.value;
      return scope.send("PUT", path, { value: toBase64(edited), ifVersion: version, ttl }, { key: name });
    };
    const actions = html`
      <${Action} label="Delete" style="danger" title="Delete the key ${name}?" allowed=${scope.may.changeWork} run=${remove} />
      ${text !== undefined && html`<${Action} label="Edit" confirm="Save" title="Edit ${name}" allowed=${scope.may.changeWork} run=${save}>
        <${Field} label="Value" name="value" rows="8" value=${text} />
      <//>`}`;
    const expires = expiresAt ? html`<${Age} time=${expiresAt} />` : "Never";
    return html`<${Card} title=${name} actions=${actions}>
      <div class="padded"><${Code} label="Value" text=${bodyText(value)} /></div>
      <${Facts} facts=${{ Version: version, Size: size(atob(value).length), Expires: expires }} />
    <//>`;
  }

  return html`<div class="first-on-phone"><${Loaded} from=${entry} draw=${draw} /></div>`;
}
