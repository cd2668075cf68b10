import { Cause, STATUS_COLUMN } from "../components/inventory.js";
import { Card, Heading } from "../components/layout.js";
import { CommitLink, PreviewLink } from "../components/links.js";
import { Table } from "../components/table.js";
import { Age } from "../components/text.js";
import { html } from "../preact.js";
import { healthStatus } from "../status.js";

/** @typedef {import("../types.js").PreviewOverview} Preview */

/** @param {Preview} preview */
export function previewTitle({ number, title, branch }) {
  return number ? `#${number} ${title}` : branch;
}

/** @param {import("../scope.js").ViewProps} props */
export function PreviewsView({ scope }) {
  /** @type {import("../components/table.js").Column<Preview>[]} */
  const columns = [
    {
      title: "Preview",
      style: "wide",
      cell: (it) => html`<a class="row-link" href=${scope.href("", "", { preview: it.name })}>${previewTitle(it)}</a>
        <${Cause} health=${it.health} isSmall />`,
    },
    STATUS_COLUMN,
    { title: "Address", style: "extra", cell: (it) => html`<${PreviewLink} preview=${it} />` },
    { title: "Commit", style: "extra", cell: (it) => html`<${CommitLink} scope=${scope} commit=${it.commit} />` },
    { title: "Pushed", style: "number faint extra", cell: (it) => html`<${Age} time=${it.newest?.createdAt} />` },
  ];
  return html`
    <${Heading} title="Previews" about="Each has an address of its own. Its status is that of its newest push, even while an older one serves." />
    <${Card}>
      <${Table} columns=${columns} rows=${scope.repository.previews} keyOf=${(/** @type {Preview} */ it) => it.name}
        toneOf=${(/** @type {Preview} */ it) => healthStatus(it.health).tone} empty="No pull request or branch has a preview." />
    <//>`;
}
