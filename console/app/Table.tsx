import type { ComponentChildren } from "preact";

/** A heading, its classes, and what its cell holds. The first column names the row. */
export type Column<Row> = [string, string, (row: Row) => ComponentChildren];

export function Table<Row>(props: {
  rows: Row[];
  columns: Column<Row>[];
  keyOf(row: Row, index: number): string | number;
  stale?: boolean;
}) {
  const { rows, columns } = props;
  if (!rows.length) return null;
  return (
    <table aria-busy={props.stale}>
      <thead>
        <tr>
          {columns.map(([heading, classes]) => (
            <th key={heading} class={classes}>
              {heading}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row, index) => (
          <tr key={props.keyOf(row, index)}>
            {columns.map(([heading, classes, cell], column) => {
              const Cell = column ? "td" : "th";
              return (
                <Cell key={heading} class={classes} scope={column ? undefined : "row"}>
                  {cell(row)}
                </Cell>
              );
            })}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
