// What the server sends (see content.py, curves.py and analyses.py), and what the modules hand to each other.

declare const Vue: typeof import("vue");
declare var Plotly:
  | {
      react(element: HTMLElement, data: Trace[], layout: object, config: object): Promise<unknown>;
      purge(element: HTMLElement): void;
      Plots: { resize(element: HTMLElement): Promise<unknown> };
    }
  | undefined;

type Child = import("vue").VNodeChild;
type Value = number | string | boolean | null | Value[] | { [key: string]: Value };
type TextTable = [header: string[], rows: string[][]];
type Loaded<T> = { value?: T; error?: string; isDue?: boolean };

interface Parameter {
  name: string;
  range: string;
  isSearched: boolean;
  min?: number;
  max?: number;
  log?: boolean;
  choices?: Value[];
}

interface Rung {
  step: number;
  cutoff: number | null;
  of: number;
}

interface Tuning {
  name: string;
  uid: string;
  phase: string;
  isAttended: boolean;
  isImported: boolean;
  message: string | null;
  finished: boolean;
  suspended: boolean;
  method: string;
  counts: string;
  shareDone: number | null;
  figures: [figure: string, meaning: string][];
  best: { index: number; params: string } | null;
  blocker: string | null;
  warnings: string[];
  advice: string[];
  metric: string;
  mode: "min" | "max";
  metrics: string[][];
  hasEveryReport: boolean;
  secondary: string[];
  limits: Record<string, string>;
  conditions: { metric: string; bound: number }[];
  budgetUnit: string | null;
  parameters: Parameter[];
  rungs: Rung[];
  order: number[];
  front: number[];
  infeasible: number[];
  firstIndex: number;
  means: Record<number, number>;
}

interface Row {
  index: number;
  rank: number;
  version: string;
  phase: string;
  state: string;
  reason?: string;
  why?: string;
  value?: number;
  step?: number;
  valueStep?: number;
  isClosing?: boolean;
  seconds?: number;
  params: Record<string, Value>;
  metrics: Record<string, number | string>;
  repeat?: string;
  parent?: [index: number, step: number];
}

/** One Tuning at one moment. */
interface Feed {
  path: string;
  cursor: string;
  canSteer: boolean;
  tuning: Tuning;
  rows: Map<number, Row>;
  ranked: Row[];
  /** These ran before the search started over. */
  earlier: Row[];
}

/** Something that each trial has, and that can be shown, sorted and filtered. */
interface Field {
  key: string;
  name: string;
  label: string;
  of(row: Row): Value | undefined;
  kind?: "number" | "text";
  levels?: Value[];
  parameter?: Parameter;
}

/** A feed with its filter applied. */
interface Selected {
  feed: Feed;
  fields: Field[];
  rows: Row[];
  problem?: string;
}

/** A part of a filter. It has no value for a trial that lacks what it names. */
interface Term {
  of(row: Row): Value | undefined;
  kind?: "number" | "text" | "test";
  field?: Field;
  word?: string;
  constant?: Value;
  items?: Term[];
}

interface Curve {
  x: number[];
  y: (number | null)[];
  points: number;
  notFinite: number;
  mayLackPoints?: boolean;
  /** For each kept point: the mean and the count of the values since the one before. */
  stretches?: [mean: number | null, count: number][];
}

/** A trial whose curves are drawn. It has no row if it is of another Tuning than the others. */
interface Source {
  path: string;
  index: number;
  version: string;
  row?: Row;
}

type Group<T> = [name: string, colour: string, members: T[]];

/** One of Plotly's traces. `customdata` has the trial of each point. */
interface Trace {
  x: (number | string | null | undefined)[];
  y: (number | null | undefined)[];
  customdata?: (number | null)[];
  base?: number[];
  mode?: string;
  meta?: "again";
  [option: string]: unknown;
}

/** Axes with the same key share their zoom. */
interface Axis {
  key: string;
  label: string;
  isLog?: boolean;
  outliers?: { low: boolean; high: boolean; spared?: number[] };
  options?: object;
}

interface Figure {
  data: Trace[];
  x: Axis;
  y: Axis;
  layout?: object;
  notes?: (string | false)[];
  onSelect?(range: { x: number[]; y: number[] }): void;
}

interface DrawnAxis {
  _offset: number;
  _length: number;
  range: number[];
  d2p(value: unknown): number;
}

interface Plot extends HTMLElement {
  _fullLayout?: { xaxis: DrawnAxis; yaxis: DrawnAxis };
  on(event: string, listener: (event: PlotEvent) => void): void;
}

interface PlotEvent {
  points?: { customdata?: number }[];
  range?: { x: number[]; y: number[] };
}

interface Detail {
  sections: string[][];
  remarks: string[];
  facts: Record<string, string>;
  rungs: Rung[];
  attempts: number;
  pods: number;
  isLive: boolean;
  canStop: boolean;
  canRetry: boolean;
}

interface Listed {
  name: string;
  namespace: string;
  phase: string;
  done: number;
  total: number | null;
  failed: number;
  budget: number | null;
  metric: string;
  best: number | null;
  created: number;
  age: string;
  blocker: string | null;
  warnings: number;
}

interface Comparison {
  table: TextTable;
  caveats: string[];
  metrics: string[][];
  leaders: { key: string; name: string; index: number; version: string }[];
}

interface Analyses {
  progress: { unit: string; ended: [index: number, time: number][]; records: [time: number, value: number][] };
  parameters: {
    importance: { parameter: string; share: number; low: number; high: number; trials: number }[];
    fewestTrials: number;
  };
  result: {
    earlyRanks: { step: number; trials: number; correlation: number; winner_rank: number | null }[];
    front: TextTable;
    finalists: { trial: string; baseline?: boolean; mean?: number; high?: number; searchValue?: number }[];
    confirmation: TextTable;
    verdict: string | null;
    schedule: string[] | null;
  };
  time: {
    unit: string;
    usesGpus: boolean;
    spent: { on: string; trials: number; share: number; time: string; startup: string }[];
    remarks: string[];
    failures: { reason: string; message: string; trials: number[] }[];
    attempts: number;
    bars: { index: number; lane: number; node: string | null; start: number; end: number; outcome: string }[];
  };
}

type Values = Record<string, string>;

/** A change to a Tuning. One without `inputs` only asks for a confirmation. */
interface Form {
  title: string;
  verb: string;
  inputs?(values: Values): Child;
  action(values: Values): object;
}

interface Preview {
  effects?: string[];
  loss?: string | null;
  refusal?: string;
}
